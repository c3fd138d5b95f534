#include "rowbank/pooled_lookup.h"

#include "absl/strings/str_format.h"
#include "client/batch/pooling.h"
#include "client/engine/lookup.h"
#include "core/status.h"

namespace rowbank {
namespace {

absl::Status CheckGradient(const client::PooledState* state, std::span<const float> gradient) {
  if (state == nullptr) return absl::FailedPreconditionError("no lookup has been saved here");
  return state->table->CheckShape("the gradient", gradient.size(), state->offsets.size(), "bags");
}

}  // namespace

std::span<const int64_t> PooledLookup::ids() const {
  return state_ != nullptr ? state_->plan->distinct() : std::span<const int64_t>();
}

absl::Status PooledLookup::RowGradients(std::span<const float> pooled_gradient,
                                        std::span<float> out) const {
  RB_RETURN_IF_ERROR(CheckGradient(state_.get(), pooled_gradient));
  const client::RemoteTable& table = *state_->table;
  RB_RETURN_IF_ERROR(table.CheckShape("the output", out.size(), ids().size(), "distinct ids"));
  client::PoolBackward(*state_->plan, state_->bags(), state_->rows.As<float>().data(),
                       pooled_gradient.data(), table.dim(), out.data());
  return absl::OkStatus();
}

absl::Status PooledLookup::WeightGradients(std::span<const float> pooled_gradient,
                                           std::span<float> out) const {
  RB_RETURN_IF_ERROR(CheckGradient(state_.get(), pooled_gradient));
  const client::RemoteTable& table = *state_->table;
  if (state_->mode == PoolMode::kMax) {
    return table.Named(absl::InvalidArgumentError("max pooling has no weights"));
  }
  if (out.size() != state_->plan->slots().size()) {
    return table.Named(absl::InvalidArgumentError(
        absl::StrFormat("wrong shape: the output has %d floats, but there are %d weights",
                        out.size(), state_->plan->slots().size())));
  }
  client::PoolWeightGradients(*state_->plan, state_->bags(), state_->rows.As<float>().data(),
                              pooled_gradient.data(), table.dim(), out.data());
  return absl::OkStatus();
}

}  // namespace rowbank
