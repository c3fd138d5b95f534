// Specs, their settings, and text.
#include "rowbank/spec.h"

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "core/row_layout.h"
#include "core/settings.h"
#include "core/text.h"
#include "tests/support/status.h"

namespace rowbank {
namespace {

absl::Status Check(const Optimizer& optimizer) {
  return Validate({.name = "users", .dim = 4, .optimizer = optimizer});
}

absl::Status Check(const Initializer& init) {
  return Validate({.name = "users", .dim = 4, .init = init});
}

template <typename Choice>
void ExpectEveryNumberChecked(const Choice& good) {
  EXPECT_OK(Check(good));
  for (const double bad : {std::nan(""), HUGE_VAL, -HUGE_VAL, 1e39, -1e39, 1e-50, -1e-50}) {
    Choice choice = good;
    for (const Setting& setting : SettingsOf(choice)) {
      double* const* number = std::get_if<double*>(&setting.value);
      if (number == nullptr) continue;
      const double old = std::exchange(**number, bad);
      EXPECT_ERROR(Check(choice), kInvalidArgument, "'users'", std::string(setting.name) + " is");
      **number = old;
    }
  }
}

TEST(Validate, RefusesEverySettingThatAFloatCannotHold) {
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{Sgd{}, Adagrad{}, RowwiseAdagrad{}, Adam{}, RowwiseAdam{}, Ftrl{}}) {
    ExpectEveryNumberChecked(optimizer);
  }
  for (const Initializer& init :
       std::vector<Initializer>{Zeros{}, Constant{}, Uniform{}, Normal{}, TruncatedNormal{}}) {
    ExpectEveryNumberChecked(init);
  }
}

TEST(Validate, RefusesSenselessOptimizers) {
  const std::vector<std::pair<Optimizer, std::string>> cases = {
      {Sgd{.lr = -1}, "lr is -1"},
      {Sgd{.momentum = 1.5}, "momentum is 1.5"},
      {Sgd{.nesterov = true}, "nesterov"},
      {Sgd{.weight_decay = -1}, "weight_decay"},
      {Adagrad{.eps = -1e-6}, "eps"},
      {RowwiseAdagrad{.max_norm = -1}, "max_norm"},
      {Adam{.beta1 = 1}, "beta1"},
      {RowwiseAdam{.beta2 = 1 - 1e-12}, "beta2"},
      {Ftrl{.lr = 0}, "lr is 0"},
      {Ftrl{.lr_power = 0.5}, "lr_power"},
      {Ftrl{.lr = 1e-30, .beta = 1e30}, "beta / lr"}};
  for (const auto& [optimizer, word] : cases) {
    EXPECT_ERROR(Check(optimizer), kInvalidArgument, "'users'", word);
  }
  EXPECT_OK(Check(Adam{.lr = 0, .beta1 = 0, .eps = 0}));
  EXPECT_OK(Check(Ftrl{.lr_power = 0, .initial_accumulator_value = 0}));
}

TEST(Validate, RefusesSenselessInitializers) {
  EXPECT_ERROR(Check(Uniform{1, 0}), kInvalidArgument, "low is 1", "high (0)");
  EXPECT_ERROR(Check(Uniform{1, 1 + 1e-12}), kInvalidArgument, "low is 1");
  EXPECT_ERROR(Check(Uniform{-3e38, 3e38}), kInvalidArgument, "high - low");
  EXPECT_ERROR(Check(Normal{0, -1}), kInvalidArgument, "std is -1");
  EXPECT_ERROR(Check(Normal{0, 1e38}), kInvalidArgument, "std", "overflow");
  EXPECT_ERROR(Check(TruncatedNormal{-3e38, 1e38}), kInvalidArgument, "std", "overflow");
  EXPECT_OK(Check(Normal{-1, 0}));
}

TEST(Validate, ChecksTheShape) {
  EXPECT_OK(Validate({.name = "t", .dim = kMaxDim, .rows = INT64_MAX, .padding_id = 0}));
  EXPECT_OK(Validate({.name = "t", .dim = 1, .padding_id = INT64_MIN}));
  for (const int dim : {0, -1, kMaxDim + 1}) {
    EXPECT_ERROR(Validate({.name = "t", .dim = dim}), kInvalidArgument, "'t'", "dim is");
  }
  EXPECT_ERROR(Validate({.name = "t", .dim = 1, .rows = 0}), kInvalidArgument, "rows is 0");
  for (const int64_t id : {-1, 3}) {
    EXPECT_ERROR(Validate({.name = "t", .dim = 1, .rows = 3, .padding_id = id}), kInvalidArgument,
                 "padding_id", "[0, 3)");
  }
}

TEST(Validate, TakesAnyTextAsANameAndNothingElse) {
  const auto check = [](const std::string& name) { return Validate({.name = name, .dim = 1}); };
  for (const char* name : {"a b", "../x", "用户", "😀"}) EXPECT_OK(check(name));
  EXPECT_OK(check(std::string(255, 'a')));
  EXPECT_ERROR(check(""), kInvalidArgument, "empty");
  EXPECT_ERROR(check(std::string(256, 'a')), kInvalidArgument, "256 bytes");
  for (const char* name :
       {"\xff", "\x80", "a\xc3", "\xc0\xaf", "\xe0\x80\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    EXPECT_ERROR(check(name), kInvalidArgument, "UTF-8");
  }
  EXPECT_ERROR(check("a\x1b[2J"), kInvalidArgument, "control", "'a\\x1b[2J'");
  EXPECT_ERROR(check(std::string("a\0b", 3)), kInvalidArgument, "control");
  EXPECT_ERROR(check("\xc2\x9b"), kInvalidArgument, "control");
}

TEST(ValidateLearningRate, LetsAScheduleDecayToZeroExceptUnderFtrl) {
  for (const double lr : {0.0, 1e-60}) {
    EXPECT_OK(ValidateLearningRate(Adam{}, lr));
    EXPECT_ERROR(ValidateLearningRate(Ftrl{}, lr), kInvalidArgument, "lr", "ftrl");
  }
  for (const double lr : {-1e-9, std::nan(""), 1e39}) {
    EXPECT_ERROR(ValidateLearningRate(Sgd{}, lr), kInvalidArgument, "lr is");
  }
}

TEST(Settings, PrintAsTheyWouldBeTyped) {
  EXPECT_EQ(ToString(Adagrad{.lr = 0.05, .eps = 1e-6}), "adagrad(lr=0.05, eps=1e-06)");
  EXPECT_EQ(ToString(Sgd{.momentum = 0.9, .nesterov = true}),
            "sgd(lr=0.001, momentum=0.9, nesterov=true)");
  EXPECT_EQ(ToString(Zeros{}), "zeros()");
  EXPECT_EQ(ToString(TruncatedNormal{}), "truncated_normal(mean=0, std=0.01)");
}

TEST(Settings, KindsAreFoundByName) {
  EXPECT_EQ(OptimizerNamed("Rowwise-Adam").value(), Optimizer(RowwiseAdam{}));
  EXPECT_EQ(InitializerNamed("uniform").value(), Initializer(Uniform{}));
  EXPECT_ERROR(OptimizerNamed("adamw"), kInvalidArgument, "'adamw'", "sgd, adagrad", "ftrl");
  EXPECT_ERROR(InitializerNamed(""), kInvalidArgument, "truncated_normal");
  EXPECT_EQ(LearningRateOf(Ftrl{.lr = 3}), 3);
}

TEST(WithSeed, DerivesAPinnedSeedAndKeepsAGivenOne) {
  EXPECT_EQ(WithSeed({.name = "users"}).seed, 0x26d705f7f56cda1e);
  EXPECT_EQ(WithSeed({.name = "é"}).seed, 0xd71bfa69f75d3099);
  EXPECT_EQ(WithSeed({.name = "users", .seed = 0}).seed, 0);
}

TEST(DescribeDifference, NamesEachFieldThatDiffers) {
  const TableSpec spec = {.name = "t", .dim = 64};
  EXPECT_EQ(DescribeDifference(WithSeed(spec), spec), "");
  EXPECT_EQ(DescribeDifference({.name = "t", .dim = 64, .padding_id = 0, .seed = 1},
                               {"t", 32, 9, {}, Sgd{}, Zeros{}, 2}),
            "dim is 64, not 32; rows is unset, not 9; padding_id is 0, not unset; "
            "optimizer is adagrad(lr=0.01), not sgd(lr=0.001); "
            "init is normal(mean=0, std=0.01), not zeros(); seed is 1, not 2");
}

TEST(StateFloats, IsPinned) {
  EXPECT_EQ(StateFloats(Sgd{}, 10), 0);
  EXPECT_EQ(StateFloats(Sgd{.momentum = 0.9}, 10), 10);
  EXPECT_EQ(StateFloats(Adagrad{}, 10), 10);
  EXPECT_EQ(StateFloats(RowwiseAdagrad{}, 10), 1);
  EXPECT_EQ(StateFloats(Adam{}, 10), 20);
  EXPECT_EQ(StateFloats(RowwiseAdam{}, 10), 11);
  EXPECT_EQ(StateFloats(Ftrl{}, 10), 20);
}

TEST(Printable, EscapesOnlyWhatCouldDriveATerminal) {
  EXPECT_EQ(Printable("naïve 用户 😀"), "naïve 用户 😀");
  EXPECT_EQ(Printable("\x1b[0m\n\x7f\xff\xe2\x82"), R"(\x1b[0m\x0a\x7f\xff\xe2\x82)");
  EXPECT_EQ(Printable("\xc2\x9b\xe2\x80\xaez\xe2\x80\xac"), "\\u009b\\u202ez\\u202c");
}

TEST(Quoted, CutsLongTextBetweenCharacters) {
  const std::string name(kMaxTableNameBytes, 'a');
  EXPECT_EQ(Quoted(name), "'" + name + "'");
  EXPECT_EQ(Quoted(name + "用户"), "'" + name + "用...'");
}

TEST(ParseBytes, ReadsSizesAsPeopleTypeThem) {
  const std::vector<std::pair<const char*, uint64_t>> cases = {
      {"0", 0},
      {"12 b", 12},
      {"64k", 65'536},
      {"64kB", 64'000},
      {".5KiB", 512},
      {"1.5 GB", 1'500'000'000},
      {"4.35MB", 4'350'000},
      {" 2gib\r\n", 2ULL << 30},
      {"3T", 3ULL << 40},
      {"18446744073709551615", UINT64_MAX}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(ParseBytes(text).value(), bytes) << text;
  for (const char* text : {"", "GiB", ".", "-1", "1.5", "1e9", "1,5G", "2GiBs", "nan", "1 2"}) {
    EXPECT_ERROR(ParseBytes(text), kInvalidArgument, Quoted(text), "not a size");
  }
  for (const char* text : {"18446744073709551616", "16777216TiB"}) {
    EXPECT_ERROR(ParseBytes(text), kInvalidArgument, "too large");
  }
}

TEST(FormatBytes, RoundsToOneDecimalOfTheLargestUnit) {
  EXPECT_EQ(FormatBytes(0), "0 B");
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(FormatBytes(1000 << 20), "1000 MiB");
  EXPECT_EQ(FormatBytes((1 << 30) - 1), "1 GiB");
  EXPECT_EQ(FormatBytes(UINT64_MAX), "16 EiB");
}

TEST(ParseHostPort, ReadsNamesAndBothKindsOfAddress) {
  for (const std::string host : {"127.0.0.1", "server-1.my_net", "[::1]", "[fe80::1%eth0]"}) {
    ASSERT_OK_AND_ASSIGN(const HostPort address, ParseHostPort(host + ":65535"));
    EXPECT_EQ(address.host, host);
    EXPECT_EQ(address.port, 65535);
  }
  const std::vector<std::pair<const char*, std::string>> cases = {
      {"", "no port"},        {"[::1]", "no port"},     {":80", "no host"},
      {"::1:80", "brackets"}, {"a b:80", "the host"},   {"[a]:80", "the host"},
      {"a:", "65535"},        {"a:65536", "65535"},     {"a:-1", "65535"},
      {"a:80x", "65535"},     {"http://a:80", "scheme"}};
  for (const auto& [text, word] : cases) EXPECT_ERROR(ParseHostPort(text), kInvalidArgument, word);
}

}  // namespace
}  // namespace rowbank
