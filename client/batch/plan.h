// Deduplicates the ids that a call has for one table, so that each row is sent only once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "client/batch/id_filter.h"
#include "core/buffer.h"
#include "rowbank/spec.h"

namespace rowbank::client {

// The distinct ids of a list, grouped by shard, and where each id of the list is among them.
// Within a shard they are in order of first appearance. Immutable, so any thread may use it.
class Plan {
 public:
  // The slot of the padding id, which is not among the distinct ids.
  static constexpr uint32_t kPadding = UINT32_MAX;
  static constexpr size_t kMaxIds = UINT32_MAX - 1;

  // Fails with OutOfRange, naming the table and the id, if an id lies outside a bounded table, and
  // with InvalidArgument if there are more than kMaxIds.
  static absl::Status CheckIds(const TableSpec& spec, std::span<const int64_t> ids);

  // Fails as CheckIds does.
  static absl::StatusOr<std::shared_ptr<const Plan>> Make(const TableSpec& spec, int shards,
                                                          std::span<const int64_t> ids);

  // Returns a plan of the same list in which the ids that one of `filters` may have come first, by
  // shard, and then the others, by shard. Its shard_starts() and tail_starts() tell the two apart.
  std::shared_ptr<const Plan> WithTail(
      std::span<const std::shared_ptr<const IdFilter>> filters) const;

  // Whether this is the plan of exactly these ids, so that a push can reuse its lookup's.
  bool IsFor(std::span<const int64_t> ids) const;

  std::span<const int64_t> distinct() const { return distinct_; }
  // Shard `s` has distinct()[shard_starts()[s], shard_starts()[s + 1]).
  std::span<const uint32_t> shard_starts() const { return shard_starts_; }
  // The same for the tail. It is empty unless the plan comes from WithTail.
  std::span<const uint32_t> tail_starts() const { return tail_starts_; }
  // For each id of the list, its index in distinct(), or kPadding.
  std::span<const uint32_t> slots() const { return slots_; }
  // For each id of the list, whether this is its first appearance. False for the padding id.
  std::span<const bool> firsts() const { return firsts_; }

  // Below, `rows` has one row of `dim` floats for each distinct id, and `listed` one for each id
  // of the list.

  // Copies each id's row to its places in the list. The padding id gets zeros.
  void Expand(const float* rows, int dim, float* listed) const;
  // Sums the rows of each distinct id, in the order of the list. Returns whether all are finite.
  bool Sum(const float* listed, int dim, float* rows) const;
  // Takes the last row of each distinct id.
  void KeepLast(const float* listed, int dim, float* rows) const;

 private:
  Buffer memory_;  // Holds the arrays.
  std::span<int64_t> distinct_;
  std::span<uint32_t> shard_starts_;
  std::span<uint32_t> tail_starts_;
  std::span<uint32_t> slots_;
  std::span<bool> firsts_;
  std::optional<int64_t> padding_id_;
};

}  // namespace rowbank::client
