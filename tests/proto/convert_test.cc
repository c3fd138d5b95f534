#include "proto/convert.h"

#include <string>
#include <vector>

#include "core/settings.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/unknown_field_set.h"
#include "tests/support/status.h"

namespace rowbank::wire {
namespace {

v1::TableSpec Parse(const std::string& text) {
  v1::TableSpec message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString("name: 't' dim: 4 " + text, &message));
  return message;
}

// Checks that the kind chosen in `message` has all of its fields set, as many as `choice` has.
template <typename Choice>
void ExpectComplete(const google::protobuf::Message& message, Choice choice) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  ASSERT_EQ(fields.size(), 1);
  const auto& kind = message.GetReflection()->GetMessage(message, fields[0]);
  kind.GetReflection()->ListFields(kind, &fields);
  EXPECT_EQ(fields.size(), kind.GetDescriptor()->field_count());
  EXPECT_EQ(fields.size(), SettingsOf(choice).size());
}

TEST(Convert, EverySettingOfEveryKindSurvivesTheWire) {
  const std::vector<Optimizer> optimizers = {
      Sgd{0.1, 0.2, true, 0.3, true, 0.4},
      Adagrad{0.1, 0.2, 0.3, 0.4, 0.5, true, 0.6},
      RowwiseAdagrad{0.1, 0.2, 0.3, 0.4, 0.5, true, 0.6},
      Adam{0.1, 0.2, 0.3, 0.4, 0.5, true, 0.6},
      RowwiseAdam{0.1, 0.2, 0.3, 0.4, 0.5, true, 0.6},
      Ftrl{0.1, -0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, true, 1}};
  const std::vector<Initializer> inits = {Zeros{}, Constant{1}, Uniform{1, 2}, Normal{1, 2},
                                          TruncatedNormal{1, 2}};
  for (const Optimizer& optimizer : optimizers) {
    for (const Initializer& init : inits) {
      const TableSpec spec = {"é", 3, INT64_MAX, 0, optimizer, init, UINT64_MAX};
      v1::TableSpec message;
      ASSERT_TRUE(message.ParseFromString(ToProto(spec).SerializeAsString()));
      ExpectComplete(message.optimizer(), optimizer);
      ExpectComplete(message.init(), init);
      ASSERT_OK_AND_ASSIGN(const TableSpec read, FromProto(message));
      EXPECT_EQ(read, spec) << DescribeDifference(read, spec);
    }
  }
}

TEST(Convert, UnsetFieldsTakeTheirDefaultsAndZerosDoNot) {
  const TableSpec plain = {.name = "t", .dim = 4};
  EXPECT_EQ(FromProto(Parse("")).value(), plain);
  EXPECT_EQ(FromProto(Parse("optimizer {} init {}")).value(), plain);
  EXPECT_EQ(FromProto(ToProto(plain)).value(), plain);
  EXPECT_EQ(FromProto(Parse("seed: 0 optimizer { adam { beta1: 0 } } init { uniform { low: 0 } }"))
                .value(),
            (TableSpec{"t", 4, {}, {}, Adam{.beta1 = 0}, Uniform{.low = 0}, 0}));
}

TEST(Convert, RefusesAnInvalidSpec) {
  EXPECT_ERROR(FromProto(Parse("rows: 0")), kInvalidArgument, "'t'", "rows is 0");
  EXPECT_ERROR(FromProto(Parse("optimizer { sgd { lr: nan } }")), kInvalidArgument, "lr is nan");
}

TEST(Convert, RefusesAnUnknownFieldAtAnyDepth) {
  for (int depth = 0; depth < 3; ++depth) {
    v1::TableSpec message = Parse("optimizer { sgd {} }");
    const std::vector<google::protobuf::Message*> parts = {
        &message, message.mutable_optimizer(), message.mutable_optimizer()->mutable_sgd()};
    parts[depth]->GetReflection()->MutableUnknownFields(parts[depth])->AddVarint(99, 1);
    EXPECT_ERROR(FromProto(message), kInvalidArgument, "'t'", "field 99",
                 std::string(parts[depth]->GetDescriptor()->full_name()));
  }
}

}  // namespace
}  // namespace rowbank::wire
