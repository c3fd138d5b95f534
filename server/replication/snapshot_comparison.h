// Which snapshots two replicas of a shard differ in. A snapshot's files are not in the log, so
// replicas with the same records may differ, as after one was started on an image of its volume.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/v1/replication.pb.h"
#include "storage/store.h"

namespace rowbank::server {

struct SnapshotComparison {
  std::vector<uint64_t> to_send;  // Only the primary has them.
  std::vector<uint64_t> strays;   // Only the follower has them, and the catalog does not list them.
  // Whether that side lacks a snapshot that the other has and that the primary's catalog lists.
  bool follower_lacks = false;
  bool primary_lacks = false;
};

absl::StatusOr<SnapshotComparison> CompareSnapshots(storage::Store& primary,
                                                    const v1::GreetResponse& follower);

// Whether the store's catalog lists a snapshot that it has no directory for.
absl::StatusOr<bool> LacksSnapshots(storage::Store& store);

}  // namespace rowbank::server
