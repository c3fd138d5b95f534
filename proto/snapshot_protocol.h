// What both ends of snapshot_shards.proto must agree on, beyond the messages.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "proto/rpcs.h"
#include "rowbank/spec.h"
#include "rowbank/v1/snapshot_shards.pb.h"

namespace rowbank::wire {

inline constexpr int kMaxSnapshots = 1024;

absl::Status CheckSnapshotName(std::string_view name);

// Adds the counts of some more shards to `total`, which is empty at first.
absl::Status AddCounts(const v1::CountSnapshotResponse& more, v1::CountSnapshotResponse& total);

// Whether a diff compares the rows of two such tables.
inline bool AreComparable(const TableSpec& a, const TableSpec& b) {
  return a.dim == b.dim && a.keys == b.keys && a.pattern == b.pattern;
}

// Returns InvalidArgument unless a diff may name so many rows.
absl::Status CheckTop(int top);
// Leaves the `top` rows that moved most, in order. Of equals, the lower id comes first.
void KeepTop(int top, v1::TableDiff& diff);

}  // namespace rowbank::wire
