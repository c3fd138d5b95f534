// Creating, finding and dropping tables, for the whole cluster.
#pragma once

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/channels.h"
#include "rowbank/v1/shards.pb.h"
#include "server/cluster/placement.h"
#include "server/local_shards.h"

namespace rowbank::server {

// Runs on the server of shard 0. A change happens when shard 0 has synced it; then it is spread to
// every other shard. Each call first finishes a change that was cut short, so no shard is ever
// more than one behind, and no client gets a handle that some shard would not know.
//
// While another server is away, calls that need it fail with Unavailable, and clients try again.
// No change begins once its caller has run out of patience.
// Thread-safe. The arguments of the constructor must outlive it.
class Decider {
 public:
  Decider(LocalShards& shards, Shard& first, const Placement& placement,
          const client::Channels& peers, uint64_t cluster_id)
      : shards_(shards),
        first_(first),
        placement_(placement),
        peers_(peers),
        cluster_id_(cluster_id) {}

  absl::StatusOr<v1::FindTablesResponse> Find(const v1::FindTablesRequest& request,
                                              const client::Patience& patience);
  absl::StatusOr<v1::AddTableResponse> Add(const v1::AddTableRequest& request,
                                           const client::Patience& patience);
  absl::StatusOr<v1::RemoveTableResponse> Remove(const v1::RemoveTableRequest& request,
                                                 const client::Patience& patience);

 private:
  absl::Status Finish(const client::Patience& patience) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Spread(const client::Patience& patience) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Decide(v1::CatalogChange change, const client::Patience& patience)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  LocalShards& shards_;
  Shard& first_;
  const Placement& placement_;
  const client::Channels& peers_;
  const uint64_t cluster_id_;
  absl::Mutex mutex_;
  bool spread_ ABSL_GUARDED_BY(mutex_) = false;  // Every shard is known to have the last change.
};

}  // namespace rowbank::server
