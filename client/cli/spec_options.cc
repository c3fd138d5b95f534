#include "client/cli/spec_options.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/policy_options.h"
#include "core/dtype.h"
#include "core/keys.h"
#include "core/policies.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr char kOptimizerPrefix[] = "--";
constexpr char kInitPrefix[] = "--init-";

// One of each kind, with its defaults.
template <typename... Kinds>
std::vector<std::variant<Kinds...>> AllKindsOf(const std::variant<Kinds...>& /*example*/) {
  return {Kinds{}...};
}

template <typename Choice>
void AddKindOption(Command& command, const std::string& name, Choice& target,
                   absl::StatusOr<Choice> (*named)(std::string_view)) {
  std::vector<std::string> names;
  for (const Choice& kind : AllKindsOf(Choice())) names.emplace_back(NameOf(kind));
  const std::string help =
      absl::StrFormat("%s (default %s)", absl::StrJoin(names, ", "), NameOf(target));
  command.Add(name + " NAME", help, Store(target, named)).Choices(names);
}

std::string OptionName(std::string prefix, std::string_view setting) {
  std::ranges::replace(prefix.append(setting), '_', '-');
  return prefix;
}

// Which kinds have a setting, and their defaults: "sgd, adam: 0.001; adagrad: 0.01".
template <typename Choice>
std::string HelpFor(std::string_view name) {
  std::map<std::string, std::vector<std::string>> kinds_by_default;
  for (Choice& kind : AllKindsOf(Choice())) {
    for (const Setting& setting : SettingsOf(kind)) {
      if (setting.name != name) continue;
      double* const* number = std::get_if<double*>(&setting.value);
      const std::string value = number != nullptr ? absl::StrFormat("%g", **number) : "off";
      kinds_by_default[value].emplace_back(NameOf(kind));
    }
  }
  std::vector<std::string> parts;
  for (const auto& [value, kinds] : kinds_by_default) {
    const bool all = kinds.size() == std::variant_size_v<Choice>;
    parts.push_back((all ? "all" : absl::StrJoin(kinds, ", ")) + ": " + value);
  }
  return absl::StrJoin(parts, "; ");
}

template <typename Choice>
void AddSettings(Command& command, const std::string& prefix, const std::string& heading,
                 SpecOptions::Typed& typed) {
  std::vector<std::string_view> added;
  for (Choice& kind : AllKindsOf(Choice())) {
    for (const Setting& setting : SettingsOf(kind)) {
      const std::string_view name = setting.name;
      if (std::ranges::count(added, name) > 0) continue;
      added.push_back(name);
      const std::string option = OptionName(prefix, name);
      const std::string help = HelpFor<Choice>(name);
      if (std::holds_alternative<bool*>(setting.value)) {
        command.AddFlag(option, help, typed.flags[name]).Group(heading);
        continue;
      }
      const Reader read = [&typed, name](std::string_view text) {
        return Store(typed.numbers[name], ParseNumber)(text);
      };
      command.Add(option + " X", help, read).Group(heading);
    }
  }
}

template <typename Choice>
absl::Status ApplySettings(SpecOptions::Typed typed, const std::string& prefix, Choice& choice) {
  std::erase_if(typed.flags, [](const auto& flag) { return !flag.second; });
  std::vector<std::string> known;
  for (const Setting& setting : SettingsOf(choice)) {
    known.push_back(OptionName(prefix, setting.name));
    if (const auto number = typed.numbers.extract(setting.name)) {
      *std::get<double*>(setting.value) = number.mapped();
    } else if (typed.flags.erase(setting.name) > 0) {
      *std::get<bool*>(setting.value) = true;
    }
  }
  if (typed.numbers.empty() && typed.flags.empty()) return absl::OkStatus();
  const std::string_view stray =
      typed.numbers.empty() ? typed.flags.begin()->first : typed.numbers.begin()->first;
  return UsageError(absl::StrFormat("%s is not a setting of %s, which takes %s",
                                    OptionName(prefix, stray), NameOf(choice),
                                    known.empty() ? "none" : absl::StrJoin(known, ", ")));
}

absl::StatusOr<uint64_t> ParseSeed(std::string_view text) {
  uint64_t seed = 0;
  if (absl::SimpleAtoi(std::string(text), &seed)) return seed;
  return UsageError(Quoted(text) + " is not a whole number from 0 to 2^64 - 1");
}

}  // namespace

void SpecOptions::AddTo(Command& command, Shape shape) {
  shape_ = shape;
  command.Add("TABLE", "The table's name", Text(spec_.name)).Required();
  if (shape == Shape::kTyped) {
    command.Add("--dim N", "Floats in a row", Integer(spec_.dim, 1, kMaxDim)).Required();
    AddDtypeOption(command, "--dtype", "How values are stored", spec_.dtype);
    command.Add("--keys integer|string", "What names the rows (default integer)",
                Store(spec_.keys, KeyTypeNamed));
    command.Add("--rows N", "Ids lie in [0, N). By default every int64 is an id",
                Integer(spec_.rows, 1));
  } else {
    command.Add("--dim N", "Floats in a row, which the file must agree with",
                Integer(spec_.dim, 1, INT32_MAX));
    command.Add("--dtype float32|float16|bfloat16",
                "How values are stored (by default as in the file)", Store(dtype_, DtypeNamed));
    command.Add("--keys integer|string",
                "What names the rows (by default integers, if all keys are)",
                Store(keys_, KeyTypeNamed));
    command.Add("--rows N", "Ids lie in [0, N). By default only rows without keys are bounded",
                Integer(spec_.rows, 1));
  }
  command.Add("--padding-id ID", "An id that reads as zeros and never trains",
              Integer(spec_.padding_id));
  command.Add("--padding-key KEY", "The same for string keys", Text(spec_.padding_key));
  AddOptimizerOption(command, spec_.optimizer);
  AddKindOption(command, "--init", spec_.init, InitializerNamed);
  command.Add("--seed N", "The initializer's seed. By default it comes from the name",
              Store(spec_.seed, ParseSeed));
  command.AddFlag("--frozen", "Refuse all writes, until `alter --unfreeze`", spec_.frozen);
  AddPolicyOptions(command, policies_);
  AddSettings<Optimizer>(command, kOptimizerPrefix,
                         "Settings, with the optimizers that take them and their defaults",
                         optimizer_);
  AddSettings<Initializer>(command, kInitPrefix,
                           "Settings, with the initializers that take them and their defaults",
                           init_);
}

absl::StatusOr<TableSpec> SpecOptions::Spec() const {
  TableSpec spec = spec_;
  RB_RETURN_IF_ERROR(ApplySettings(optimizer_, kOptimizerPrefix, spec.optimizer));
  RB_RETURN_IF_ERROR(ApplySettings(init_, kInitPrefix, spec.init));
  for (const Policy& policy : kPolicies) {
    spec.*policy.value = (policies_.*policy.change).value_or(spec.*policy.value);
  }
  TableSpec checked = spec;
  if (shape_ == Shape::kFromFile) {
    checked.dim = 1;
    checked.keys = keys_.value_or(spec.padding_key ? KeyType::kString : KeyType::kInteger);
  }
  if (const absl::Status valid = Validate(checked); !valid.ok()) {
    return UsageError(std::string(valid.message()));
  }
  return spec;
}

void AddOptimizerOption(Command& command, Optimizer& target) {
  AddKindOption(command, "--optimizer", target, OptimizerNamed);
}

void AddDtypeOption(Command& command, const std::string& name, const std::string& what,
                    Dtype& target) {
  const std::vector<std::string> names = {"float32", "float16", "bfloat16"};
  const std::string help =
      absl::StrFormat("%s: %s (default %s)", what, absl::StrJoin(names, ", "), NameOf(target));
  command.Add(name + " NAME", help, Store(target, DtypeNamed)).Choices(names);
}

}  // namespace rowbank::cli
