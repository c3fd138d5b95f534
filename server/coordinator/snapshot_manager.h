// Taking and deleting snapshots, for the whole cluster.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/coordinator/catalog_manager.h"
#include "server/coordinator/leases.h"
#include "server/node/snapshot_host.h"
#include "server/node/write_census.h"

namespace rowbank::server {

// Runs on the primary of shard 0, and takes one snapshot at a time:
//
//   1. With the gates open, wait for the writes under way. Those that have stopped are stuck.
//   2. Close every gate to new writes, and let those that have reached any shard into the others.
//   3. Once all but the stuck ones are whole, each shard picks its position and opens its gate.
//   4. Each shard checkpoints at that position, and links the files.
//   5. One change of the catalog makes the snapshot exist.
//
// Only 2 and 3 hold back writes. If a write stops in 2, it goes back to 1. Files that the catalog
// does not name, after a failure or a deletion, are swept as soon as every server can be reached.
//
// Thread-safe. What the constructor is given must outlive it.
class SnapshotLeader {
 public:
  struct Cluster {
    uint64_t id;
    const LocalShards& shards;
    const net::Channels& peers;
    const Catalog& catalog;  // Shard 0's.
    CatalogManager& catalog;
    SnapshotHost& host;
  };

  explicit SnapshotLeader(const Cluster& cluster);
  ~SnapshotLeader() { StopTidying(); }

  absl::StatusOr<v1::AddSnapshotResponse> Add(const v1::AddSnapshotRequest& request,
                                              const net::CallContext& context);
  absl::StatusOr<v1::FindSnapshotsResponse> Find(const v1::FindSnapshotsRequest& request,
                                                 const net::CallContext& context);
  absl::StatusOr<v1::RemoveSnapshotResponse> Remove(const v1::RemoveSnapshotRequest& request,
                                                    const net::CallContext& context);

  // Stage 1 alone, for a table that has just been frozen.
  absl::StatusOr<v1::SettleWritesResponse> SettleWrites(const v1::SettleWritesRequest& request,
                                                        const net::CallContext& context);

  // Ends the background work, which writes to the shards. Call it before they close.
  void StopTidying();

 private:
  using Gate = v1::SurveyRequest::Gate;

  // Calls every server, this one too, and returns their replies.
  template <typename Request, typename Reply>
  absl::StatusOr<std::vector<Reply>> Everywhere(
      const char* method, absl::StatusOr<Reply> (SnapshotHost::*here)(const Request&),
      Request request, absl::Duration timeout, const net::CallContext& context) const;

  // Stages 1 to 4. They fill in `info`, which has its name and id.
  absl::Status Take(v1::SnapshotInfo& info, const net::CallContext& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  absl::Status Cut(const v1::CutRequest& request, v1::SnapshotInfo& info,
                   const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  // Sets the gates, and brings unfinished_ up to date.
  absl::Status Survey(uint64_t id, Gate gate, const net::CallContext& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  // Surveys until the writes now under way are whole, and returns those that stop for `quiet`.
  absl::StatusOr<UnfinishedWrites> AwaitWrites(uint64_t id, Gate gate, absl::Duration quiet,
                                               const net::CallContext& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  void ReportUnfinished(v1::SnapshotInfo& info) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);

  std::optional<v1::SnapshotEntry> Named(std::string_view name) const;
  absl::Status Settle(const net::CallContext& context) const;
  absl::Status Sweep(const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  void DropObsoleteFiles();

  const Cluster cluster_;
  absl::Mutex turn_;
  bool needs_sweep_ ABSL_GUARDED_BY(turn_) = true;
  UnfinishedWrites unfinished_ ABSL_GUARDED_BY(turn_);
  // Kept from one snapshot to the next, so that a dead trainer's write is waited for only once.
  UnfinishedWrites stuck_ ABSL_GUARDED_BY(turn_);
  Leases leases_;
  absl::Notification stop_;
  std::thread tidier_;
};

}  // namespace rowbank::server
