#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/coordinator/catalog_manager.h"
#include "server/coordinator/namespace_manager.h"
#include "server/coordinator/snapshot_manager.h"
#include "server/coordinator/staged_table_manager.h"
#include "server/coordinator/user_registry.h"

namespace rowbank::server {

// The primary of shard 0 coordinates the cluster's tables and snapshots. This class makes the
// objects that do so when this server becomes that primary, and ends them when it no longer is.
// Thread-safe. The arguments of the constructor must outlive it.
class Coordinator {
 public:
  struct State {
    State(const Coordinator& coordinator, std::shared_ptr<Shard> shard);

    const std::shared_ptr<Shard> first;
    CatalogCommitter committer;
    NamespaceManager namespaces;
    CatalogManager tables;
    StagedTableManager staged;
    SnapshotManager snapshots;
    UserRegistry users{first->catalog()};
  };

  Coordinator(LocalShards& shards, const net::Channels& peers, SnapshotHost& host,
              uint64_t cluster_id);

  // Fails, as LocalShards::Find does, unless this server can answer for shard 0.
  absl::StatusOr<std::shared_ptr<State>> Find();

  // Does what UserRegistry::Writers does, and returns nothing unless this server coordinates.
  WritersByTable Writers(const std::string* ns);

  // Starts or ends the background work, if shard 0 has come or gone. It may wait for that work.
  void Refresh();
  // Ends that work for good. Call it before the shards close, once no call is under way.
  void Stop();

 private:
  std::shared_ptr<State> Current();

  LocalShards& shards_;
  const net::Channels& peers_;
  SnapshotHost& host_;
  const uint64_t cluster_id_;
  absl::Mutex mutex_;
  std::shared_ptr<State> state_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<State>> former_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
