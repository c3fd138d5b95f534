// The calls of snapshot_shards.proto that go to this server's own shards.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/node/local_shards.h"
#include "server/node/open_snapshots.h"

namespace rowbank::server {

// Takes this server's part in snapshots, restores and diffs, which the coordinator or a client
// leads. Its methods wait for the disk or for writers, so they must run on a pool. Thread-safe.
class SnapshotHost {
 public:
  explicit SnapshotHost(LocalShards& shards) : shards_(shards), open_(shards.count()) {}

  absl::StatusOr<v1::SurveyResponse> Survey(const v1::SurveyRequest& request);
  absl::StatusOr<v1::CutResponse> Cut(const v1::CutRequest& request);
  absl::StatusOr<v1::CountSnapshotResponse> KeepCut(const v1::CutRequest& request);
  absl::StatusOr<v1::SweepSnapshotsResponse> Sweep(const v1::SweepSnapshotsRequest& request);

  absl::StatusOr<v1::CountSnapshotResponse> Count(const v1::CountSnapshotRequest& request);
  absl::StatusOr<v1::PageResponse> ReadValues(const v1::PageRequest& request);
  absl::StatusOr<v1::PageResponse> CopyValues(const v1::PageRequest& request);
  absl::StatusOr<v1::LoadValuesResponse> LoadValues(const v1::LoadValuesRequest& request);
  absl::StatusOr<v1::HoldTableResponse> Hold(const v1::HoldTableRequest& request);
  absl::StatusOr<v1::DiffRowsResponse> Diff(const v1::DiffRowsRequest& request);

  // Calls `read` with the snapshot that `table` names, or with null for a live table.
  absl::Status Read(Shard& shard, const v1::TableRef& table,
                    absl::FunctionRef<absl::Status(ShardSnapshot*)> read);

 private:
  struct Source {
    std::shared_ptr<ShardSnapshot> snapshot;  // Null for a live table.
    std::shared_ptr<ShardTable> table;
  };

  // Returns NotFound unless the shard's catalog has the snapshot.
  absl::StatusOr<std::shared_ptr<ShardSnapshot>> Open(Shard& shard, const v1::SnapshotRef& ref);
  absl::StatusOr<Source> Open(Shard& shard, const v1::TableSource& source);
  absl::Status Load(uint32_t shard, const v1::TableRef& staged, const std::string& page,
                    v1::RowPortion portion, int64_t step, int64_t saved_unix_ms);

  LocalShards& shards_;
  OpenSnapshots open_;
};

}  // namespace rowbank::server
