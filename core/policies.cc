#include "core/policies.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank {
namespace {

// Of a TableSpec, const or not.
auto& RateOf(auto& spec) {
  return std::visit(
      [](auto& kind) -> auto& { return kind.lr; }, spec.optimizer);
}
auto& DecayOf(auto& spec) {
  return std::visit(
      [](auto& kind) -> auto& { return kind.weight_decay; }, spec.optimizer);
}

// Calls `visit` with the name of each setting that can change, and its field in either spec.
void ForEachSetting(const TableSpec& a, auto& b, auto visit) {
  visit("rows", a.rows, b.rows);
  visit("init", a.init, b.init);
  visit("optimizer", a.optimizer, b.optimizer);
  visit("lr", RateOf(a), RateOf(b));
  visit("weight_decay", DecayOf(a), DecayOf(b));
  for (const Policy& policy : kPolicies) visit(policy.name, a.*policy.value, b.*policy.value);
  visit("frozen", a.frozen, b.frozen);
}

std::string TextOf(double value) { return FormatNumber(value); }
std::string TextOf(int64_t value) { return std::to_string(value); }
std::string TextOf(bool value) { return value ? "true" : "false"; }
std::string TextOf(std::optional<int64_t> rows) { return rows ? TextOf(*rows) : "open"; }
std::string TextOf(const Initializer& init) { return ToString(init); }
std::string TextOf(const Optimizer& optimizer) { return ToString(optimizer); }

// Whether a setting differs. A new rate or weight decay alone is not another optimizer.
bool Differs(const auto& was, const auto& is) { return was != is; }
bool Differs(const Optimizer& was, const Optimizer& is) {
  const TableSpec before = {.optimizer = was};
  TableSpec after = {.optimizer = is};
  RateOf(after) = RateOf(before);
  DecayOf(after) = DecayOf(before);
  return before != after;
}

absl::Status CheckReshaping(const TableSpec& spec, const Alteration& alteration) {
  if (spec.pattern && (alteration.rows || alteration.optimizer)) {
    return absl::InvalidArgumentError("a sparse variable keeps its rows and its optimizer");
  }
  if (!alteration.rows || alteration.rows >= spec.rows.value_or(INT64_MAX)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      spec.rows
          ? absl::StrFormat("it has %d rows, and cannot shrink to %d", *spec.rows, *alteration.rows)
          : "it takes every id already, and cannot be given rows");
}

bool IsAltered(const TableSpec& spec, std::string_view name) {
  return std::ranges::count(spec.altered, name) > 0;
}

}  // namespace

absl::Status ValidatePolicies(const TableSpec& spec) {
  for (const Policy& policy : kPolicies) {
    const int64_t value = spec.*policy.value;
    if (value < policy.least || value > policy.most) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is %d, but must be from %d to %d", policy.name, value, policy.least, policy.most));
    }
    if (spec.pattern && value != policy.by_default()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s is not for a sparse variable", policy.name));
    }
  }
  size_t known = 0;
  ForEachSetting(spec, spec, [&](const char* name, auto, auto) { known += IsAltered(spec, name); });
  if (known == spec.altered.size()) return absl::OkStatus();
  return absl::InvalidArgumentError("altered must name settings that can change, once each");
}

bool ExpiresSooner(const TableSpec& a, const TableSpec& b) {
  const auto is_shorter = [&](int64_t TableSpec::*term) {
    return a.*term > 0 && (b.frozen || b.*term == 0 || a.*term < b.*term);
  };
  return !a.frozen && (is_shorter(&TableSpec::expire_after_steps) ||
                       is_shorter(&TableSpec::expire_after_seconds));
}

absl::StatusOr<TableSpec> Altered(TableSpec spec, const Alteration& alteration) {
  RB_RETURN_IF_ERROR(Prefixed("table " + Quoted(spec.name), CheckReshaping(spec, alteration)));
  const TableSpec before = spec;
  if (spec.rows) spec.rows = alteration.rows.value_or(*spec.rows);
  spec.optimizer = alteration.optimizer.value_or(spec.optimizer);
  RateOf(spec) = alteration.lr.value_or(RateOf(spec));
  DecayOf(spec) = alteration.weight_decay.value_or(DecayOf(spec));
  for (const Policy& policy : kPolicies) {
    spec.*policy.value = (alteration.*policy.change).value_or(spec.*policy.value);
  }
  spec.frozen = alteration.frozen.value_or(spec.frozen);
  spec.altered = AlteredSettings(before, spec);
  RB_RETURN_IF_ERROR(Validate(spec));
  return spec;
}

std::vector<std::string> AlteredSettings(const TableSpec& before, const TableSpec& after) {
  std::vector<std::string> names;
  ForEachSetting(before, after, [&](const char* name, const auto& was, const auto& is) {
    if (Differs(was, is) || IsAltered(before, name)) names.emplace_back(name);
  });
  return names;
}

TableSpec WithAlterationsOf(const TableSpec& existing, TableSpec wanted) {
  ForEachSetting(existing, wanted, [&](const char* name, auto is, auto& asked) {
    if (IsAltered(existing, name)) asked = is;
  });
  wanted.altered = existing.altered;
  return wanted;
}

std::vector<SettingText> PolicyTexts(const TableSpec& spec) {
  std::vector<SettingText> texts;
  texts.reserve(kPolicies.size() + 1);
  for (const Policy& policy : kPolicies) texts.push_back({policy.name, TextOf(spec.*policy.value)});
  texts.push_back({"frozen", TextOf(spec.frozen)});
  return texts;
}

std::string DescribeAlteration(const TableSpec& before, const TableSpec& after) {
  std::vector<std::string> changes;
  ForEachSetting(before, after, [&](const char* name, auto was, auto is) {
    if (!Differs(was, is)) return;
    changes.push_back(absl::StrFormat("%s from %s to %s", name, TextOf(was), TextOf(is)));
  });
  return absl::StrJoin(changes, ", ");
}

}  // namespace rowbank
