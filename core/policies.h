// The settings that can change on a live table. The wire format, the CLI and the language bindings
// all go through the list here, so a new policy is listed once.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/spec.h"

namespace rowbank {

// A policy that is a whole number, under its name in rowbank/spec.h.
struct Policy {
  const char* name;
  int64_t TableSpec::*value;
  std::optional<int64_t> Alteration::*change;
  int64_t least;
  int64_t most;

  int64_t by_default() const { return TableSpec().*value; }
};

inline constexpr int64_t kMaxAdmitAfter = 1000;
// A row keeps its time in 32 bits.
inline constexpr int64_t kMaxPolicySeconds = UINT32_MAX;

inline constexpr std::array<Policy, 5> kPolicies = {{
    {"admit_after", &TableSpec::admit_after, &Alteration::admit_after, 1, kMaxAdmitAfter},
    {"admit_window", &TableSpec::admit_window, &Alteration::admit_window, 1, int64_t{1} << 36},
    {"expire_after_steps", &TableSpec::expire_after_steps, &Alteration::expire_after_steps, 0,
     int64_t{1} << 62},
    {"expire_after_seconds", &TableSpec::expire_after_seconds, &Alteration::expire_after_seconds, 0,
     kMaxPolicySeconds},
    {"keep_changes_seconds", &TableSpec::keep_changes_seconds, &Alteration::keep_changes_seconds, 0,
     kMaxPolicySeconds},
}};

// Checks the policies of `spec`, as part of Validate(spec).
absl::Status ValidatePolicies(const TableSpec& spec);

// Whether rows expire as time passes or steps are taken.
inline bool Expires(const TableSpec& spec) {
  return !spec.frozen && (spec.expire_after_steps > 0 || spec.expire_after_seconds > 0);
}

// Returns whether some row could have expired under `a`, but not under `b`.
bool ExpiresSooner(const TableSpec& a, const TableSpec& b);

// Returns `spec` with `alteration` applied, or InvalidArgument.
absl::StatusOr<TableSpec> Altered(TableSpec spec, const Alteration& alteration);

// Returns what `after.altered` should be, given that the table was `before`.
std::vector<std::string> AlteredSettings(const TableSpec& before, const TableSpec& after);

// Returns `wanted`, with each setting that has been altered in `existing` copied from there.
TableSpec WithAlterationsOf(const TableSpec& existing, TableSpec wanted);

// A setting's name, and its value as text.
struct SettingText {
  std::string_view name;
  std::string value;
};
// Returns the policies and `frozen`, always in the same order.
std::vector<SettingText> PolicyTexts(const TableSpec& spec);

// Returns a text such as "lr from 0.1 to 0.05, frozen from false to true", or "" for no change.
std::string DescribeAlteration(const TableSpec& before, const TableSpec& after);

}  // namespace rowbank
