#include "proto/convert.h"

#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/dtype.h"
#include "core/policies.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "google/protobuf/unknown_field_set.h"

namespace rowbank::wire {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// Kinds and settings have the same names on the wire as in core/settings.h.
const FieldDescriptor* FieldNamed(const Message& message, std::string_view name) {
  return message.GetDescriptor()->FindFieldByName(std::string(name));
}

// `Choice` is Optimizer or Initializer.
template <typename Choice>
void WriteChoice(Choice choice, Message& message) {
  Message* const kind =
      message.GetReflection()->MutableMessage(&message, FieldNamed(message, NameOf(choice)));
  const Reflection& reflection = *kind->GetReflection();
  for (const Setting& setting : SettingsOf(choice)) {
    const FieldDescriptor* const field = FieldNamed(*kind, setting.name);
    if (double* const* number = std::get_if<double*>(&setting.value)) {
      reflection.SetDouble(kind, field, **number);
    } else {
      reflection.SetBool(kind, field, *std::get<bool*>(setting.value));
    }
  }
}

// Leaves `choice` alone if `message` names no kind.
template <typename Choice>
absl::Status ReadChoice(const Message& message, absl::StatusOr<Choice> (*named)(std::string_view),
                        Choice& choice) {
  const FieldDescriptor* const chosen = message.GetReflection()->GetOneofFieldDescriptor(
      message, message.GetDescriptor()->oneof_decl(0));
  if (chosen == nullptr) return absl::OkStatus();
  RB_ASSIGN_OR_RETURN(choice, named(std::string(chosen->name())));
  const Message& kind = message.GetReflection()->GetMessage(message, chosen);
  const Reflection& reflection = *kind.GetReflection();
  for (const Setting& setting : SettingsOf(choice)) {
    const FieldDescriptor* const field = FieldNamed(kind, setting.name);
    if (!reflection.HasField(kind, field)) continue;
    if (double* const* number = std::get_if<double*>(&setting.value)) {
      **number = reflection.GetDouble(kind, field);
    } else {
      *std::get<bool*>(setting.value) = reflection.GetBool(kind, field);
    }
  }
  return absl::OkStatus();
}

absl::Status RefuseUnknownFields(const Message& top) {
  std::vector<const Message*> pending = {&top};
  while (!pending.empty()) {
    const Message& message = *pending.back();
    pending.pop_back();
    const Reflection& reflection = *message.GetReflection();
    if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "field %d of %s is unknown to this version of Rowbank, and may need a newer one",
          unknown.field(0).number(), message.GetDescriptor()->full_name()));
    }
    std::vector<const FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      if (field->message_type() != nullptr) {
        pending.push_back(&reflection.GetMessage(message, field));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

v1::TableSpec ToProto(const TableSpec& spec) {
  v1::TableSpec message;
  message.set_name(spec.name);
  message.set_dim(spec.dim);
  if (spec.rows) message.set_rows(*spec.rows);
  if (spec.padding_id) message.set_padding_id(*spec.padding_id);
  WriteChoice(spec.optimizer, *message.mutable_optimizer());
  WriteChoice(spec.init, *message.mutable_init());
  if (spec.seed) message.set_seed(*spec.seed);
  message.set_dtype(ToProto(spec.dtype));
  if (spec.pattern) {
    message.mutable_pattern()->set_nnz(spec.pattern->nnz);
    message.mutable_pattern()->set_fingerprint(spec.pattern->fingerprint);
  }
  message.set_keys(static_cast<v1::KeyType>(spec.keys));
  if (spec.padding_key) message.set_padding_key(*spec.padding_key);
  // A default is left out, so that a release without that policy still takes the spec.
  for (const Policy& policy : kPolicies) {
    if (spec.*policy.value == policy.by_default()) continue;
    v1::TableSpec::GetReflection()->SetInt64(&message, FieldNamed(message, policy.name),
                                             spec.*policy.value);
  }
  message.set_frozen(spec.frozen);
  message.mutable_altered()->Add(spec.altered.begin(), spec.altered.end());
  return message;
}

absl::StatusOr<TableSpec> FromProto(const v1::TableSpec& message) {
  RB_RETURN_IF_ERROR(Prefixed("table " + Quoted(message.name()), RefuseUnknownFields(message)));
  TableSpec spec = {.name = message.name(), .dim = message.dim()};
  if (message.has_rows()) spec.rows = message.rows();
  if (message.has_padding_id()) spec.padding_id = message.padding_id();
  RB_RETURN_IF_ERROR(ReadChoice(message.optimizer(), OptimizerNamed, spec.optimizer));
  RB_RETURN_IF_ERROR(ReadChoice(message.init(), InitializerNamed, spec.init));
  if (message.has_seed()) spec.seed = message.seed();
  spec.dtype = static_cast<Dtype>(message.dtype());
  if (message.has_pattern()) {
    spec.pattern = {message.pattern().nnz(), message.pattern().fingerprint()};
  }
  spec.keys = static_cast<KeyType>(message.keys());
  if (message.has_padding_key()) spec.padding_key = message.padding_key();
  for (const Policy& policy : kPolicies) {
    const int64_t value =
        v1::TableSpec::GetReflection()->GetInt64(message, FieldNamed(message, policy.name));
    if (value != 0) spec.*policy.value = value;
  }
  spec.frozen = message.frozen();
  spec.altered = {message.altered().begin(), message.altered().end()};
  RB_RETURN_IF_ERROR(Validate(spec));
  return spec;
}

absl::StatusOr<Dtype> FromProto(v1::Dtype message) {
  const auto dtype = static_cast<Dtype>(message);
  RB_RETURN_IF_ERROR(Validate(dtype));
  return dtype;
}

v1::Optimizer ToProto(const Optimizer& optimizer) {
  v1::Optimizer message;
  WriteChoice(optimizer, message);
  return message;
}

absl::StatusOr<Optimizer> FromProto(const v1::Optimizer& message) {
  RB_RETURN_IF_ERROR(RefuseUnknownFields(message));
  Optimizer optimizer = TableSpec().optimizer;
  RB_RETURN_IF_ERROR(ReadChoice(message, OptimizerNamed, optimizer));
  return optimizer;
}

v1::Alteration ToProto(const Alteration& alteration) {
  v1::Alteration message;
  if (alteration.lr) message.set_lr(*alteration.lr);
  if (alteration.weight_decay) message.set_weight_decay(*alteration.weight_decay);
  for (const Policy& policy : kPolicies) {
    if (const std::optional<int64_t> value = alteration.*policy.change) {
      v1::Alteration::GetReflection()->SetInt64(&message, FieldNamed(message, policy.name), *value);
    }
  }
  if (alteration.frozen) message.set_frozen(*alteration.frozen);
  if (alteration.rows) message.set_rows(*alteration.rows);
  if (alteration.optimizer) *message.mutable_optimizer() = ToProto(*alteration.optimizer);
  return message;
}

absl::StatusOr<Alteration> FromProto(const v1::Alteration& message) {
  RB_RETURN_IF_ERROR(RefuseUnknownFields(message));
  Alteration alteration;
  if (message.has_lr()) alteration.lr = message.lr();
  if (message.has_weight_decay()) alteration.weight_decay = message.weight_decay();
  const Reflection& reflection = *v1::Alteration::GetReflection();
  for (const Policy& policy : kPolicies) {
    const FieldDescriptor* const field = FieldNamed(message, policy.name);
    if (reflection.HasField(message, field)) {
      alteration.*policy.change = reflection.GetInt64(message, field);
    }
  }
  if (message.has_frozen()) alteration.frozen = message.frozen();
  if (message.has_rows()) alteration.rows = message.rows();
  if (message.has_optimizer()) {
    RB_ASSIGN_OR_RETURN(alteration.optimizer, FromProto(message.optimizer()));
  }
  return alteration;
}

}  // namespace rowbank::wire
