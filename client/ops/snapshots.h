// Creates, lists, deletes, restores and compares snapshots. These implement the methods of Bank
// with the same names, but do not flush the connection's writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "proto/rpcs.h"
#include "rowbank/snapshot.h"
#include "rowbank/v1/snapshot_shards.pb.h"

namespace rowbank::client {

// A snapshot, with the specs and counts of its tables.
struct Snapshot {
  // Returns a phrase such as "snapshot 'best'".
  std::string Describe() const;
  absl::StatusOr<TableInfo> Find(std::string_view table) const;
  // Names one of its tables for a request to the shards.
  v1::TableSource SourceOf(const TableInfo& table) const;

  v1::SnapshotInfo info;
  std::vector<TableInfo> tables;  // In the order of their names.
};

// Returns a request that names this process's user and host as the snapshot's origin.
v1::AddSnapshotRequest SnapshotRequest(std::string_view name, const SnapshotOptions& options);
absl::StatusOr<v1::SnapshotInfo> CreateSnapshot(const Cluster& cluster,
                                                v1::AddSnapshotRequest request,
                                                const net::CallContext& context);
// Keeps tables that are about to be replaced, in a snapshot that expires after a day.
absl::StatusOr<v1::SnapshotInfo> CreateUndoSnapshot(const Cluster& cluster,
                                                    std::vector<std::string> tables,
                                                    const net::CallContext& context);
absl::StatusOr<std::vector<v1::SnapshotInfo>> ListSnapshots(const Cluster& cluster,
                                                            const net::CallContext& context);
// It renews the lease of a temporary snapshot.
absl::StatusOr<v1::SnapshotInfo> FindSnapshot(const Cluster& cluster, std::string_view name,
                                              const net::CallContext& context);
absl::StatusOr<Snapshot> OpenSnapshot(const Cluster& cluster, std::string_view name,
                                      const net::CallContext& context);
// Returns a read-only table of the snapshot, with its counts.
absl::StatusOr<FoundTable> OpenSnapshotTable(const Cluster& cluster, std::string_view snapshot,
                                             std::string_view name,
                                             const net::CallContext& context);
absl::Status DeleteSnapshot(const Cluster& cluster, std::string_view name,
                            const net::CallContext& context);

// Calls `method`, which is ReadValues or CopyValues, for every page of every shard.
absl::Status WalkPages(const Cluster& cluster, wire::Rpc<v1::PageRequest, v1::PageResponse> method,
                       const v1::PageRequest& request,
                       absl::FunctionRef<absl::Status(const v1::PageResponse&)> take,
                       const net::CallContext& context);

// Each shard copies its own rows, so none pass through the client.
absl::StatusOr<std::vector<FoundTable>> RestoreSnapshot(Cluster& cluster, std::string_view name,
                                                        const RestoreOptions& options,
                                                        const net::CallContext& context);

absl::StatusOr<v1::DiffSnapshotResponse> DiffSnapshot(Cluster& cluster, std::string_view name,
                                                      const DiffOptions& options,
                                                      const net::CallContext& context);

}  // namespace rowbank::client
