// Taking and deleting snapshots, for the whole cluster.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/periodic_task.h"
#include "server/coordinator/catalog_committer.h"
#include "server/coordinator/leases.h"
#include "server/node/snapshot_host.h"
#include "server/node/unfinished_writes.h"

namespace rowbank::server {

// Runs on the primary of shard 0, and takes one snapshot at a time. Each step concerns only the
// writes of the snapshot's namespace:
//
//   1. With each shard's WriteGate open, wait for the writes under way. Those that make no progress
//      are called stuck.
//   2. Close every gate to new writes, and let those that have reached any shard into the others.
//   3. Once all but the stuck ones are whole, each shard picks its position and opens its gate.
//   4. Each shard checkpoints at that position, and links the files.
//   5. One change of the catalog makes the snapshot exist.
//
// Only 2 and 3 hold back writes. If a write stops in 2, it goes back to 1. Files that the catalog
// does not name, after a failure or a deletion, are swept as soon as every server can be reached.
//
// Thread-safe. What the constructor is given must outlive it.
class SnapshotManager {
 public:
  SnapshotManager(CatalogCommitter& committer, SnapshotHost& host);

  absl::StatusOr<v1::AddSnapshotResponse> Add(const v1::AddSnapshotRequest& request,
                                              const net::CallContext& context);
  absl::StatusOr<v1::FindSnapshotsResponse> Find(const v1::FindSnapshotsRequest& request,
                                                 const net::CallContext& context);
  absl::StatusOr<v1::RemoveSnapshotResponse> Remove(const v1::RemoveSnapshotRequest& request,
                                                    const net::CallContext& context);

  absl::StatusOr<v1::AddSnapshotResponse> AddTemporary(const v1::AddSnapshotRequest& request,
                                                       const net::CallContext& context);
  absl::StatusOr<v1::RemoveSnapshotResponse> Release(const v1::ReleaseSnapshotRequest& request,
                                                     const net::CallContext& context);
  // Surveys the shards once, and holds back no write.
  absl::StatusOr<v1::WriteMarkResponse> GetWriteMark(const v1::WriteMarkRequest& request,
                                                     const net::CallContext& context);

  // Does step 1 alone, and then closes the tables that have just been frozen to all writes.
  absl::StatusOr<v1::SettleWritesResponse> SettleWrites(const v1::SettleWritesRequest& request,
                                                        const net::CallContext& context);

 private:
  using Gate = v1::SurveyRequest::Gate;
  // Whether a survey is refused if a disk has no room for a snapshot.
  enum class Room : uint8_t { kNeeded, kNotNeeded };

  // Calls every server, this one too, and returns their replies.
  template <typename Request, typename Reply>
  absl::StatusOr<std::vector<Reply>> Everywhere(
      const char* method, absl::StatusOr<Reply> (SnapshotHost::*here)(const Request&),
      Request request, absl::Duration timeout, const net::CallContext& context) const;

  // Does steps 1 to 4, and fills in `entry`, which has its name and id already.
  absl::Status Take(const v1::AddSnapshotRequest& asked, v1::SnapshotEntry& entry,
                    const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Cut(const v1::AddSnapshotRequest& asked, v1::CutRequest& request,
                   v1::SnapshotInfo& info, const net::CallContext& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Begins a survey of the writes of one namespace, which the next four methods then concern.
  absl::Status BeginSurvey(uint64_t id, const std::string& ns, Room room,
                           const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Sets the gates, and brings unfinished_ and write_mark_ up to date.
  absl::Status Survey(uint64_t id, Gate gate, const net::CallContext& context,
                      Room room = Room::kNotNeeded) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Surveys until the writes now under way are whole, and returns those that stall for `quiet`.
  absl::StatusOr<UnfinishedWrites> AwaitWrites(uint64_t id, Gate gate, absl::Duration quiet,
                                               const net::CallContext& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AreStuck(const UnfinishedWrites& writes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReportUnfinished(const v1::CutRequest& request, v1::SnapshotInfo& info) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::optional<v1::SnapshotEntry> Named(const std::string& ns, std::string_view name) const;
  // Returns the snapshot that it has deleted, if there was one.
  absl::StatusOr<std::optional<v1::SnapshotEntry>> Delete(const std::string& ns, uint64_t id,
                                                          const net::CallContext& context);
  absl::Status Settle(const net::CallContext& context) const;
  absl::Status Sweep(const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<uint32_t> SettlingTables(const std::string& ns) const;
  void DropObsoleteSnapshots(const net::CallContext& context);
  void CleanUp();

  CatalogCommitter& committer_;
  SnapshotHost& host_;
  absl::Mutex mutex_;
  bool needs_sweep_ ABSL_GUARDED_BY(mutex_) = true;
  std::string surveyed_ ABSL_GUARDED_BY(mutex_);
  UnfinishedWrites unfinished_ ABSL_GUARDED_BY(mutex_);
  // Kept from one snapshot to the next, so that a dead trainer's write is waited for only once.
  UnfinishedWrites stuck_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, UnfinishedWrites> stuck_elsewhere_
      ABSL_GUARDED_BY(mutex_);  // By namespace.
  uint64_t write_mark_ ABSL_GUARDED_BY(mutex_) = 0;
  // Those of temporary snapshots, and the lifetimes of those that expire. An expiry thus needs both
  // clocks, and a step of the wall clock cannot bring it forward.
  Leases leases_;
  PeriodicTask cleaner_;
};

}  // namespace rowbank::server
