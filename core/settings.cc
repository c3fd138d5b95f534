#include "core/settings.h"

#include <array>
#include <concepts>
#include <cstddef>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/dtype.h"
#include "core/ids.h"
#include "core/keys.h"
#include "core/policies.h"
#include "core/text.h"

namespace rowbank {
namespace {

// In the order of the variants' alternatives.
constexpr std::array<const char*, std::variant_size_v<Optimizer>> kOptimizerNames = {
    "sgd", "adagrad", "rowwise_adagrad", "adam", "rowwise_adam", "ftrl"};
constexpr std::array<const char*, std::variant_size_v<Initializer>> kInitializerNames = {
    "zeros", "constant", "uniform", "normal", "truncated_normal"};

template <typename T, typename... Kinds>
concept OneOf = (std::same_as<T, Kinds> || ...);

// The settings that one kind has and others lack.

std::vector<Setting> OwnSettings(Sgd& o) {
  return {{"momentum", &o.momentum}, {"nesterov", &o.nesterov}};
}

std::vector<Setting> OwnSettings(OneOf<Adagrad, RowwiseAdagrad> auto& o) {
  return {{"lr_decay", &o.lr_decay},
          {"initial_accumulator_value", &o.initial_accumulator_value},
          {"eps", &o.eps}};
}

std::vector<Setting> OwnSettings(OneOf<Adam, RowwiseAdam> auto& o) {
  return {{"beta1", &o.beta1}, {"beta2", &o.beta2}, {"eps", &o.eps}};
}

std::vector<Setting> OwnSettings(Ftrl& o) {
  return {{"lr_power", &o.lr_power},
          {"initial_accumulator_value", &o.initial_accumulator_value},
          {"l1", &o.l1},
          {"l2", &o.l2},
          {"l2_shrinkage", &o.l2_shrinkage},
          {"beta", &o.beta}};
}

std::vector<Setting> OwnSettings(Zeros& /*init*/) { return {}; }

std::vector<Setting> OwnSettings(Constant& init) { return {{"value", &init.value}}; }

std::vector<Setting> OwnSettings(Uniform& init) {
  return {{"low", &init.low}, {"high", &init.high}};
}

std::vector<Setting> OwnSettings(OneOf<Normal, TruncatedNormal> auto& init) {
  return {{"mean", &init.mean}, {"std", &init.std}};
}

// Each alternative, with its defaults.
template <typename... Kinds>
std::array<std::variant<Kinds...>, sizeof...(Kinds)> Alternatives(std::variant<Kinds...> /*any*/) {
  return {Kinds{}...};
}

template <typename Variant, size_t kCount>
absl::StatusOr<Variant> Named(std::string_view what, const std::array<const char*, kCount>& names,
                              std::string_view name) {
  std::string wanted(name);
  for (char& c : wanted) c = c == '-' ? '_' : absl::ascii_tolower(c);
  for (size_t i = 0; i < kCount; ++i) {
    if (wanted == names[i]) return Alternatives(Variant{})[i];
  }
  return absl::InvalidArgumentError(absl::StrFormat("there is no %s named %s; choose from %s", what,
                                                    Quoted(name), absl::StrJoin(names, ", ")));
}

std::string ValueOf(const Setting& setting) {
  if (double* const* number = std::get_if<double*>(&setting.value)) return FormatNumber(**number);
  return *std::get<bool*>(setting.value) ? "true" : "false";
}

std::string Call(std::string_view name, const std::vector<Setting>& settings) {
  std::vector<std::string> arguments;
  arguments.reserve(settings.size());
  for (const Setting& setting : settings) {
    arguments.push_back(absl::StrFormat("%s=%s", setting.name, ValueOf(setting)));
  }
  return absl::StrFormat("%s(%s)", name, absl::StrJoin(arguments, ", "));
}

template <typename T>
std::string ValueOf(const std::optional<T>& number) {
  return number ? std::to_string(*number) : "unset";
}

std::string ValueOf(const std::optional<std::string>& key) { return key ? Quoted(*key) : "unset"; }

}  // namespace

std::vector<Setting> SettingsOf(Optimizer& optimizer) {
  return std::visit(
      [](auto& kind) {
        std::vector<Setting> settings = OwnSettings(kind);
        settings.insert(settings.begin(), {"lr", &kind.lr});
        settings.insert(settings.end(), {{"weight_decay", &kind.weight_decay},
                                         {"decoupled_weight_decay", &kind.decoupled_weight_decay},
                                         {"max_norm", &kind.max_norm}});
        return settings;
      },
      optimizer);
}

std::vector<Setting> SettingsOf(Initializer& init) {
  return std::visit([](auto& kind) { return OwnSettings(kind); }, init);
}

std::string_view NameOf(const Optimizer& optimizer) { return kOptimizerNames[optimizer.index()]; }

std::string_view NameOf(const Initializer& init) { return kInitializerNames[init.index()]; }

absl::StatusOr<Optimizer> OptimizerNamed(std::string_view name) {
  return Named<Optimizer>("optimizer", kOptimizerNames, name);
}

absl::StatusOr<Initializer> InitializerNamed(std::string_view name) {
  return Named<Initializer>("initializer", kInitializerNames, name);
}

double LearningRateOf(const Optimizer& optimizer) {
  return std::visit([](const auto& kind) { return kind.lr; }, optimizer);
}

std::string ToString(const Optimizer& optimizer) {
  Optimizer given = optimizer;
  Optimizer defaults = Alternatives(optimizer)[optimizer.index()];
  const std::vector<Setting> settings = SettingsOf(given);
  const std::vector<Setting> default_settings = SettingsOf(defaults);
  std::vector<Setting> shown = {settings[0]};
  for (size_t i = 1; i < settings.size(); ++i) {
    if (ValueOf(settings[i]) != ValueOf(default_settings[i])) shown.push_back(settings[i]);
  }
  return Call(NameOf(optimizer), shown);
}

std::string ToString(const Initializer& init) {
  Initializer given = init;
  return Call(NameOf(init), SettingsOf(given));
}

TableSpec WithSeed(TableSpec spec) {
  if (spec.padding_key) spec.padding_id = KeyId(*spec.padding_key);
  if (spec.seed) return spec;
  uint64_t seed = 0;
  for (const char c : spec.name) seed = Mix64(seed ^ static_cast<uint8_t>(c));
  spec.seed = seed;
  return spec;
}

std::string DescribeDifference(const TableSpec& existing, const TableSpec& wanted) {
  const TableSpec a = WithSeed(existing);
  const TableSpec b = WithSeed(wanted);
  std::vector<std::string> differences;
  const auto add = [&](std::string_view field, const std::string& is, const std::string& is_not) {
    differences.push_back(absl::StrFormat("%s is %s, not %s", field, is, is_not));
  };
  if (a.name != b.name) add("name", Quoted(a.name), Quoted(b.name));
  if (a.dim != b.dim) add("dim", std::to_string(a.dim), std::to_string(b.dim));
  if (a.dtype != b.dtype) add("dtype", std::string(NameOf(a.dtype)), std::string(NameOf(b.dtype)));
  if (a.rows != b.rows) add("rows", ValueOf(a.rows), ValueOf(b.rows));
  if (a.keys != b.keys) add("keys", std::string(NameOf(a.keys)), std::string(NameOf(b.keys)));
  if (a.padding_key != b.padding_key) {
    add("padding_key", ValueOf(a.padding_key), ValueOf(b.padding_key));
  } else if (a.padding_id != b.padding_id) {
    add("padding_id", ValueOf(a.padding_id), ValueOf(b.padding_id));
  }
  if (a.optimizer != b.optimizer) add("optimizer", ToString(a.optimizer), ToString(b.optimizer));
  if (a.init != b.init) add("init", ToString(a.init), ToString(b.init));
  if (a.seed != b.seed) add("seed", ValueOf(a.seed), ValueOf(b.seed));
  const std::vector<SettingText> others = PolicyTexts(b);
  for (size_t i = 0; const auto& [name, value] : PolicyTexts(a)) {
    if (const std::string& other = others[i++].value; value != other) add(name, value, other);
  }
  if (a.pattern.has_value() != b.pattern.has_value()) {
    add("it", a.pattern ? "a sparse variable" : "dense", a.pattern ? "dense" : "a sparse variable");
  } else if (a.pattern != b.pattern) {
    add("the pattern", absl::StrFormat("one of %d entries", a.pattern->nnz),
        absl::StrFormat("this other one of %d", b.pattern->nnz));
  }
  return absl::StrJoin(differences, "; ");
}

absl::Status CheckSameSpec(const TableSpec& existing, const TableSpec& wanted) {
  TableSpec compared = WithAlterationsOf(existing, wanted);
  // A fork has the seed of the table that it came from, and not that of its own name.
  if (!compared.seed) compared.seed = existing.seed;
  compared = WithSeed(std::move(compared));
  if (existing == compared) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrFormat(
      "table %s exists with another spec: %s. Use the same spec to open it, or reset it",
      Quoted(wanted.name), DescribeDifference(existing, compared)));
}

}  // namespace rowbank
