// Fetches the distinct rows of a lookup from the shards, or brings those fetched earlier up to
// date.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/engine/lookup_marks.h"
#include "client/engine/planned_keys.h"
#include "client/engine/remote_table.h"
#include "client/engine/unsynced_points.h"
#include "core/buffer.h"

namespace rowbank::client {

// The distinct rows that a lookup needs of one table.
struct FetchedRows {
  // As v1::ShardVersion.
  struct Version {
    uint64_t instance = 0;
    uint64_t position = UINT64_MAX;  // It stays so for a shard that has none of the rows.
  };

  RemoteTable* table;
  std::shared_ptr<const Plan> plan;
  Buffer rows;
  std::shared_ptr<const PlannedKeys> keys;
  Marks marks = {};
  std::vector<Version> versions = {};  // By shard, once the rows have been fetched ahead.
};

// Deduplicates the ids, and makes room for their rows. `keys`, if not null, are those of the ids.
absl::StatusOr<FetchedRows> PlanRows(RemoteTable& table, std::span<const int64_t> ids,
                                     const Keys* keys);

// Fills in the rows, in one round trip. Of those that have versions, only the changed ones travel.
absl::Status FetchRows(const Cluster& cluster, std::span<FetchedRows> fetches,
                       const UnsyncedPoints& unsynced, const net::CallContext& context);
// Fills in the rows and their versions, for a later FetchRows.
absl::Status FetchAhead(const Cluster& cluster, std::span<FetchedRows> fetches,
                        const UnsyncedPoints& unsynced, const net::CallContext& context);

}  // namespace rowbank::client
