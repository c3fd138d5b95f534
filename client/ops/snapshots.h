// A client's calls for snapshots.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "rowbank/snapshot.h"
#include "rowbank/v1/snapshot_shards.pb.h"

namespace rowbank::client {

struct Snapshot {
  // Such as "snapshot 'best'".
  std::string Describe() const;
  v1::TableSource SourceOf(const TableInfo& table) const;

  v1::SnapshotInfo info;
  std::vector<TableInfo> tables;  // In the order of their names.
};

// With a `lease`, the snapshot is temporary: it goes unless FindSnapshot is called that often.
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

// Has every shard answer `request`, a ReadValues or a CopyValues, page by page.
absl::Status WalkPages(const Cluster& cluster, const char* method, const v1::PageRequest& request,
                       absl::FunctionRef<absl::Status(const v1::PageResponse&)> take,
                       const net::CallContext& context);

// The rows stay on the servers.
absl::StatusOr<std::vector<FoundTable>> RestoreSnapshot(Cluster& cluster, std::string_view name,
                                                        const RestoreOptions& options,
                                                        const net::CallContext& context);

absl::StatusOr<v1::DiffSnapshotResponse> DiffSnapshot(Cluster& cluster, std::string_view name,
                                                      const DiffOptions& options,
                                                      const net::CallContext& context);

}  // namespace rowbank::client
