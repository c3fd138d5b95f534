#pragma once

#include <cstdint>
#include <span>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "net/channels.h"
#include "rowbank/v1/shards.pb.h"
#include "server/coordinator/shard_fan_out.h"
#include "server/node/local_shards.h"

namespace rowbank::server {

// Changes the catalog of every shard, one change at a time. It runs on the primary of shard 0. A
// change is committed once shard 0 has synced it, and is then sent to the other shards. Each call
// first finishes a change that was cut short, so no shard is ever more than one behind, and no
// client gets a handle that some shard would not know.
//
// While another server is away, calls that need it fail with Unavailable, and clients try again.
// No change begins after its caller has given up.
// Thread-safe. The arguments of the constructor must outlive it.
class CatalogCommitter {
 public:
  CatalogCommitter(LocalShards& shards, Shard& first, const net::Channels& peers,
                   uint64_t cluster_id)
      : shards_(shards), first_(first), peers_(peers), cluster_id_(cluster_id) {}

  const Catalog& catalog() const { return first_.catalog(); }
  uint64_t cluster_id() const { return cluster_id_; }
  ShardFanOut FanOut() const { return {shards_, peers_}; }

  // Nobody else changes the catalog while this is held.
  absl::Mutex& mutex() ABSL_LOCK_RETURNED(mutex_) { return mutex_; }
  // Returns once every shard has the last change.
  absl::Status Finish(const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // After an error, the change may or may not have been committed.
  absl::Status Commit(v1::CatalogChange change, const net::CallContext& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Takes the lock, calls Finish, runs `work`, and commits the change if `work` has filled it in.
  absl::Status Transact(const net::CallContext& context,
                        absl::FunctionRef<absl::Status(v1::CatalogChange&)> work);

 private:
  absl::Status Spread(const net::CallContext& context, std::span<const uint32_t> sealed = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  LocalShards& shards_;
  Shard& first_;
  const net::Channels& peers_;
  const uint64_t cluster_id_;
  absl::Mutex mutex_;
  bool spread_ ABSL_GUARDED_BY(mutex_) = false;  // Every shard is known to have the last change.
};

}  // namespace rowbank::server
