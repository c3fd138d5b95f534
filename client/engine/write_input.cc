#include "client/engine/write_input.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "client/batch/pooling.h"
#include "client/engine/planned_keys.h"
#include "core/row_math.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace rowbank::client {

absl::Status CheckDenseShape(const TableSpec& spec, const IndexedSlices& slices) {
  if (!slices.dense_shape) return absl::OkStatus();
  const auto [rows, dim] = *slices.dense_shape;
  if (dim == spec.dim && rows == spec.rows.value_or(rows)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("wrong shape: dense_shape is [%d, %d], but the table is [%s, %d]", rows, dim,
                      spec.rows ? std::to_string(*spec.rows) : "any", spec.dim));
}

absl::Status CheckSettings(const WriteInput& input) {
  const TableSpec& spec = input.table->spec();
  if (input.slices.dense_shape)
    RB_RETURN_IF_ERROR(CheckDenseShape(*input.table->live(), input.slices));
  if (input.options.optimizer) {
    RB_RETURN_IF_ERROR(ValidatePushSettings(spec.optimizer, *input.options.optimizer));
  }
  if (input.options.lr) RB_RETURN_IF_ERROR(ValidateLearningRate(spec.optimizer, *input.options.lr));
  if (input.options.step) RB_RETURN_IF_ERROR(wire::CheckStep(*input.options.step));
  if (!input.bags) return absl::OkStatus();
  if (input.bags->mode == PoolMode::kMax) {
    return absl::InvalidArgumentError(
        "the gradient of max pooling needs the rows that were looked up: save the lookup, and push "
        "its row gradients");
  }
  return ValidateBags(*input.bags, input.slices.indices.size());
}

namespace {

// A value that is not finite leaves a sum that is not, so the sums are all that needs a look. Only
// an error goes back to the caller's values, to say which it was.
absl::Status CheckFinite(const WriteInput& input, const CheckedInput& checked) {
  const Plan& plan = *checked.plan;
  const std::span<const float> rows = checked.rows.As<float>();
  if (AllFinite(rows.data(), rows.size())) return absl::OkStatus();
  const size_t dim = input.table->dim();
  const auto not_finite = [](float value) { return !std::isfinite(value); };
  const size_t at = std::ranges::find_if(rows, not_finite) - rows.begin();
  const size_t slot = at / dim;
  const size_t column = at % dim;
  const char* cause = std::isnan(rows[at]) ? "is NaN" : "is infinite";
  if (!input.bags) {
    cause = "overflows when its duplicates are summed";
    for (size_t i = 0; i < plan.slots().size(); ++i) {
      const float value = input.slices.values[i * dim + column];
      if (plan.slots()[i] == slot && not_finite(value)) {
        cause = std::isnan(value) ? "is NaN" : "is infinite";
      }
    }
  }
  const std::string row = checked.keys != nullptr ? "key " + Quoted((*checked.keys)[slot])
                                                  : "id " + std::to_string(plan.distinct()[slot]);
  return absl::InvalidArgumentError(absl::StrFormat(
      "values must be finite, but the one for %s, column %d, %s", row, column, cause));
}

}  // namespace

absl::StatusOr<CheckedInput> CheckInput(WriteKind kind, WriteInput input) {
  RemoteTable& table = *input.table;
  RB_ASSIGN_OR_RETURN(input.slices.indices, IdsOf(table, input.slices.indices, input.slices.keys));
  const IndexedSlices& slices = input.slices;
  RB_RETURN_IF_ERROR(table.Named(CheckSettings(input)));
  if (kind != WriteKind::kDelete) {
    RB_RETURN_IF_ERROR(
        table.CheckShape("values", slices.values.size(),
                         input.bags ? input.bags->offsets.size() : slices.indices.size(),
                         input.bags ? "bags" : "ids"));
  }
  CheckedInput checked = {.table = input.table, .options = input.options};
  RB_ASSIGN_OR_RETURN(checked.plan, table.PlanFor(slices.indices));
  if (kind == WriteKind::kPush) checked.marks = table.lookup_marks().ForPush(*checked.plan);
  checked.plan = table.WithTail(checked.plan, input.wanted_soon);
  RB_ASSIGN_OR_RETURN(checked.keys, PlannedKeys::Make(table, *checked.plan, slices.keys));
  if (kind == WriteKind::kDelete) return checked;

  const Plan& plan = *checked.plan;
  checked.rows = Buffer(plan.distinct().size() * table.dim() * sizeof(float));
  const std::span<float> rows = checked.rows.As<float>();
  if (input.bags) {
    PoolBackward(plan, *input.bags, nullptr, slices.values.data(), table.dim(), rows.data());
  } else if (kind == WriteKind::kAssign) {
    plan.KeepLast(slices.values.data(), table.dim(), rows.data());
  } else if (plan.Sum(slices.values.data(), table.dim(), rows.data())) {
    return checked;
  }
  RB_RETURN_IF_ERROR(table.Named(CheckFinite(input, checked)));
  return checked;
}

}  // namespace rowbank::client
