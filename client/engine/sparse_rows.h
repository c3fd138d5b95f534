// The rows of a sparse variable that one call concerns, and their split into messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/engine/split.h"
#include "proto/frame.h"
#include "proto/sparse_protocol.h"
#include "rowbank/sparse.h"

namespace rowbank::client {

// Distinct rows, none of them empty, grouped by shard. Their entries are *packed* when they lie
// one row after another in this order, as they travel.
struct RowSet {
  // Returns the set of all rows of the pattern.
  static RowSet Of(const SparsePattern& pattern, int shards);

  // To build a set, add the rows of each shard in turn, and call EndShard after each shard.
  void Add(int64_t id, uint32_t length, int64_t start);
  void EndShard() { shard_starts.push_back(static_cast<uint32_t>(ids.size())); }

  size_t size() const { return ids.size(); }
  size_t entries() const { return offsets.back(); }
  // Returns the number of entries in a segment's rows.
  size_t EntriesOf(const Segment& segment) const {
    return offsets[segment.begin + segment.count] - offsets[segment.begin];
  }

  // Prefetches from `entries`, an array in CSR order, for a loop that has reached row `i`. A
  // shard's rows lie too far apart in that array for the CPU's own prefetcher.
  void PrefetchAhead(size_t i, const void* entries) const {
    constexpr size_t kAhead = 16;
    if (i + kAhead >= size()) return;
    const auto* const first = static_cast<const float*>(entries) + starts[i + kAhead];
    __builtin_prefetch(first);
    __builtin_prefetch(first + lengths[i + kAhead] - 1);
  }

  std::vector<int64_t> ids;
  std::vector<uint32_t> lengths;
  std::vector<int64_t> starts;         // Of each row's entries in CSR order.
  std::vector<int64_t> offsets = {0};  // Of each row's packed entries, and then their end.
  std::vector<uint32_t> shard_starts = {0};
};

// A whole pattern, with its rows also grouped by shard.
struct KnownPattern {
  KnownPattern(SparsePattern whole, int shards)
      : pattern(std::move(whole)), rows(RowSet::Of(pattern, shards)) {}

  SparsePattern pattern;
  RowSet rows;
};

PatternSummary Summarize(const SparsePattern& pattern);

// Splits the rows of one sparse variable as Split does, with each long row in a message of its own
// at the front. `part_counts` has the number of parts so far for each shard, and is updated. With
// no rows there is one empty part, so that one shard still checks the call.
std::vector<Message> SplitSparse(const RowSet& rows, uint32_t share,
                                 const wire::SparseWeight& weight, std::span<const int> owners,
                                 std::span<uint32_t> part_counts);

// Returns the start of every payload of sparse_shards.proto: the rows' ids, and then their lengths.
std::vector<wire::Piece> NameRows(const std::shared_ptr<const RowSet>& rows,
                                  std::span<const Part> parts);

}  // namespace rowbank::client
