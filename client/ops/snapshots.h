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
  // Names one of its tables for a request to the shards.
  v1::TableSource SourceOf(const TableInfo& table) const;

  v1::SnapshotInfo info;
  std::vector<TableInfo> tables;  // In the order of their names.
};

// With a `lease` other than zero the snapshot is temporary: the cluster deletes it when the lease
// runs out. FindSnapshot renews the lease.
absl::StatusOr<v1::SnapshotInfo> CreateSnapshot(const Cluster& cluster, std::string_view name,
                                                bool replace, absl::Duration lease,
                                                const net::CallContext& context);
absl::StatusOr<std::vector<v1::SnapshotInfo>> ListSnapshots(const Cluster& cluster,
                                                            const net::CallContext& context);
absl::StatusOr<v1::SnapshotInfo> FindSnapshot(const Cluster& cluster, std::string_view name,
                                              const net::CallContext& context);
absl::StatusOr<Snapshot> OpenSnapshot(const Cluster& cluster, std::string_view name,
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
