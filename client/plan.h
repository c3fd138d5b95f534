// How one table's ids in a call map to the distinct rows that travel.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "rowbank/spec.h"

namespace rowbank::client {

// The distinct ids of a list, grouped by shard, and where each id of the list is among them.
// Within a shard they are in order of first appearance. Immutable, so any thread may use it.
class Plan {
 public:
  // The slot of the padding id, which is not among the distinct ids.
  static constexpr uint32_t kPadding = UINT32_MAX;

  // Fails with OutOfRange, naming the table and the id, if an id lies outside a bounded table.
  static absl::StatusOr<std::shared_ptr<const Plan>> Make(const TableSpec& spec, int shards,
                                                          std::span<const int64_t> ids);

  // Whether this is the plan of exactly these ids, so that a push can reuse its lookup's.
  bool IsFor(std::span<const int64_t> ids) const;

  std::span<const int64_t> distinct() const;
  // Shard `s` has distinct()[shard_starts()[s], shard_starts()[s + 1]).
  std::span<const uint32_t> shard_starts() const;
  // For each id of the list, its index in distinct(), or kPadding.
  std::span<const uint32_t> slots() const;

  // Below, `rows` has one row of `dim` floats for each distinct id, and `listed` one for each id
  // of the list.

  // Copies each id's row to its places in the list. The padding id gets zeros.
  void Expand(const float* rows, int dim, float* listed) const;
  // Sums the rows of each distinct id, in the order of the list.
  void Sum(const float* listed, int dim, float* rows) const;
  // Takes the last row of each distinct id.
  void KeepLast(const float* listed, int dim, float* rows) const;
};

}  // namespace rowbank::client
