#include "server/replication/snapshot_comparison.h"

#include <algorithm>
#include <set>

#include "core/status.h"
#include "server/catalog/snapshot_files.h"

namespace rowbank::server {

absl::StatusOr<SnapshotComparison> CompareSnapshots(storage::Store& primary,
                                                    const v1::GreetResponse& follower) {
  // In this order, one that is being deleted is not taken for one that the primary has lost.
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> ours, ListWholeSnapshots(primary));
  RB_ASSIGN_OR_RETURN(const std::set<uint64_t> listed, SnapshotsInCatalog(primary));
  std::set<uint64_t> only_theirs(follower.snapshots().begin(), follower.snapshots().end());
  SnapshotComparison comparison;
  for (const uint64_t id : ours) {
    if (only_theirs.erase(id) > 0) continue;
    comparison.to_send.push_back(id);
    comparison.follower_lacks |= listed.contains(id);
  }
  for (const uint64_t id : only_theirs) {
    if (listed.contains(id)) {
      comparison.primary_lacks = true;
    } else {
      comparison.strays.push_back(id);
    }
  }
  return comparison;
}

absl::StatusOr<bool> LacksSnapshots(storage::Store& store) {
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> whole, ListWholeSnapshots(store));
  RB_ASSIGN_OR_RETURN(const std::set<uint64_t> listed, SnapshotsInCatalog(store));
  return !std::ranges::includes(whole, listed);
}

}  // namespace rowbank::server
