// What both ends of sparse_shards.proto must agree on, beyond the messages.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "proto/rpcs.h"
#include "rowbank/spec.h"

namespace rowbank::wire {

// A row with more entries is long, and travels alone.
inline constexpr size_t kMaxShortRow = 65'536;

struct SparseWeight {
  size_t Of(size_t rows, size_t entries) const { return rows * per_row + entries * per_entry; }

  size_t per_row;
  size_t per_entry;
};
inline constexpr SparseWeight kSparseReadWeight = {32, 4};
inline constexpr SparseWeight kSparseWriteWeight = {48, 6};
inline constexpr SparseWeight kSparseFillWeight = {96, 10};

// These return InvalidArgument, naming the table, unless it is of that kind.
absl::Status CheckDense(const TableSpec& spec);
absl::Status CheckSparse(const TableSpec& spec);
// Returns InvalidArgument unless the table has a number of rows.
absl::Status CheckPrunable(const TableSpec& spec);

// How many bits of a v1::Rank tell an entry's position, and how many bits it has in all.
int PositionBits(const TableSpec& spec);
inline int RankBits(const TableSpec& spec) { return 31 + PositionBits(spec); }
inline constexpr int kRankBucketBits = 16;

}  // namespace rowbank::wire
