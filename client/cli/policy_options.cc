#include "client/cli/policy_options.h"

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/policies.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr int64_t kDay = int64_t{24} * 3600;

std::string DurationText(int64_t seconds) {
  return seconds % kDay == 0 ? absl::StrFormat("%dd", seconds / kDay)
                             : absl::FormatDuration(absl::Seconds(seconds));
}

std::string AdmissionText(const TableSpec& spec) {
  if (spec.admit_after == 1) return "at the first push";
  return absl::StrFormat("after %s pushes, counting %s ids at a time", WithCommas(spec.admit_after),
                         WithCommas(spec.admit_window));
}

std::string ExpiryText(const TableSpec& spec) {
  std::vector<std::string> terms;
  if (const int64_t steps = spec.expire_after_steps; steps > 0) {
    terms.push_back(WithCommas(steps) + (steps == 1 ? " step" : " steps"));
  }
  if (spec.expire_after_seconds > 0) terms.push_back(DurationText(spec.expire_after_seconds));
  if (terms.empty()) return "never";
  return "after " + absl::StrJoin(terms, " or ") + " without a write";
}

}  // namespace

absl::StatusOr<int64_t> ParseSeconds(std::string_view text) {
  for (const std::string_view zero : {"0", "0s", "0m", "0h", "0d"}) {
    if (text == zero) return 0;
  }
  const bool in_days =
      text.ends_with('d') && text.find_first_not_of("0123456789.") == text.size() - 1;
  const absl::StatusOr<absl::Duration> parsed = ParseDuration(
      in_days ? std::string(text.substr(0, text.size() - 1)) + "h" : std::string(text));
  const absl::Duration time = parsed.value_or(absl::ZeroDuration()) * (in_days ? 24 : 1);
  const int64_t seconds = absl::ToInt64Seconds(time);
  if (seconds >= 1 && seconds <= kMaxPolicySeconds && time == absl::Seconds(seconds))
    return seconds;
  return UsageError(Quoted(text) + " is not a time in whole seconds, such as 90, 15m, 12h or 30d");
}

void AddPolicyOptions(Command& command, Alteration& typed) {
  const auto add = [&](const char* usage, const std::string& help, Reader reader) {
    command.Add(usage, help, std::move(reader)).Group("Policies");
  };
  add("--admit-after N", "Store a row only at its Nth push. 1 stores it at once",
      Integer(typed.admit_after, 1, kMaxAdmitAfter));
  add("--admit-window N",
      absl::StrFormat("Count the pushes of about N waiting ids at a time (at first %d)",
                      TableSpec().admit_window),
      Integer(typed.admit_window, 1));
  add("--expire-after-steps N", "Delete rows that go unwritten for more than N steps. 0 is never",
      Integer(typed.expire_after_steps, 0));
  add("--expire-after TIME", "Delete rows that go unwritten for longer, such as 30d. 0 is never",
      Store(typed.expire_after_seconds, ParseSeconds));
  add("--keep-changes TIME", "Remember which rows changed for so long, such as 1h. 0 is off",
      Store(typed.keep_changes_seconds, ParseSeconds));
}

Lines PolicyLines(const TableSpec& spec) {
  const int64_t changes = spec.keep_changes_seconds;
  Lines lines = {{"admission", AdmissionText(spec)},
                 {"expiry", ExpiryText(spec)},
                 {"changes", changes > 0 ? "kept for " + DurationText(changes) : "not kept"},
                 {"frozen", spec.frozen ? "yes" : "no"}};
  if (!spec.altered.empty()) lines.push_back({"altered", absl::StrJoin(spec.altered, ", ")});
  return lines;
}

void AddPolicyJson(const TableSpec& spec, Json& json) {
  for (const Policy& policy : kPolicies) json[policy.name] = spec.*policy.value;
  json["frozen"] = spec.frozen;
  json["altered"] = spec.altered;
}

}  // namespace rowbank::cli
