#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"

namespace rowbank {

namespace client {
struct PooledState;
struct Access;
}  // namespace client

// What a pooled lookup saw, kept for its backward pass: the bags, and each distinct row once. Fill
// it through TableLookup::saved. It is cheap to copy, sends nothing, and is safe across threads.
class PooledLookup {
 public:
  // The distinct ids, without the padding id.
  std::span<const int64_t> ids() const;

  // From the gradient of the result, one row for each bag, writes one row for each of ids().
  // Together those are the IndexedSlices to push.
  absl::Status RowGradients(std::span<const float> pooled_gradient, std::span<float> out) const;

  // Writes the gradient of each weight: one float for each id that was looked up.
  absl::Status WeightGradients(std::span<const float> pooled_gradient, std::span<float> out) const;

 private:
  friend struct client::Access;
  std::shared_ptr<const client::PooledState> state_;
};

}  // namespace rowbank
