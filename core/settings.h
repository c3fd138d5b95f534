// Optimizers and initializers as a name with named settings. The wire format, the CLI and the
// language bindings all go through this, so a new setting is listed once.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/spec.h"

namespace rowbank {

// A field of an optimizer or an initializer, under its name in rowbank/spec.h.
struct Setting {
  std::string_view name;
  std::variant<double*, bool*> value;
};

// Returns the fields in the order of their declaration. They point into the argument.
std::vector<Setting> SettingsOf(Optimizer& optimizer);
std::vector<Setting> SettingsOf(Initializer& init);

// "sgd", "rowwise_adagrad", "truncated_normal" and so on.
std::string_view NameOf(const Optimizer& optimizer);
std::string_view NameOf(const Initializer& init);

// Returns the named optimizer or initializer with its defaults, or an error that lists the names.
// Case is ignored, and '-' reads as '_'.
absl::StatusOr<Optimizer> OptimizerNamed(std::string_view name);
absl::StatusOr<Initializer> InitializerNamed(std::string_view name);

double LearningRateOf(const Optimizer& optimizer);

// InvalidArgument unless a push may use `lr` in place of the rate of `optimizer`. Except under
// FTRL, a schedule may decay the rate until it rounds to zero.
absl::Status ValidateLearningRate(const Optimizer& optimizer, double lr);

// InvalidArgument unless a push may use `settings` in place of those of the table's `optimizer`.
absl::Status ValidatePushSettings(const Optimizer& optimizer, const Optimizer& settings);

// Returns `spec` with its seed and the id of its padding key filled in. The seed derived from a
// name is part of the data format.
TableSpec WithSeed(TableSpec spec);

// Lists the fields that differ, as in "dim is 64, not 32; seed is 1, not 2", or returns "".
std::string DescribeDifference(const TableSpec& existing, const TableSpec& wanted);
// Returns AlreadyExists, with that list, if the two differ in a field that has not been altered.
// `existing` must have its seed. If `wanted` has none, any will do.
absl::Status CheckSameSpec(const TableSpec& existing, const TableSpec& wanted);

// InvalidArgument unless a table or a snapshot may have this name.
absl::Status ValidateName(const std::string& name);

}  // namespace rowbank
