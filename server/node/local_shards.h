// The shards that one server hosts.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/clock.h"
#include "core/periodic_task.h"
#include "core/thread_pool.h"
#include "server/config/memory_plan.h"
#include "server/config/options.h"
#include "server/node/data_directory.h"
#include "server/node/sweep.h"
#include "server/shard/shard.h"
#include "storage/environment.h"
#include "storage/maintenance.h"

namespace rowbank::server {

using ShardList = std::vector<std::shared_ptr<Shard>>;

// Calls `work` for each of [0, count) on the pool, waits for all, and returns the first error.
absl::Status RunInParallel(ThreadPool& pool, size_t count,
                           absl::FunctionRef<absl::Status(size_t)> work);

// Owns a store for each replica on this server, and a Shard for each of those that it is the
// primary of, and runs their background work. They come and go only with etcd. Thread-safe.
class LocalShards {
 public:
  // Opens no store yet. `memory` was planned for `planned` stores. The directory must outlive it.
  LocalShards(DataDirectory& directory, const ServerOptions& options, const MemoryPlan& memory,
              int planned);

  // Serves the shards `own` until Close, on a server without etcd. It creates them if need be.
  absl::Status OpenFixed(std::span<const int> own);

  // For any one shard, only one thread at a time may call the next four.
  absl::Status CreateStore(int index);
  absl::StatusOr<std::shared_ptr<storage::Store>> OpenStore(int index);
  // Waits until nobody else has the store, and closes it with no checkpoint.
  void CloseStore(int index);
  absl::Status Serve(int index, std::shared_ptr<Journal> journal, uint32_t stranded_through);
  // Stops serving the shard, if it is still served through `journal`. Any thread may call it.
  void Withdraw(int index, const Journal& journal);

  // Divides the cache and the logs among this many replicas, or among those that are open if more.
  void ExpectCopies(int count);

  // Returns the shard for a call, or an error unless this server is its primary at this moment.
  absl::StatusOr<std::shared_ptr<Shard>> Find(uint32_t index) const;
  // Finds each of the shards. Without etcd, an empty list stands for all that are served.
  absl::StatusOr<ShardList> Select(const google::protobuf::RepeatedField<uint32_t>& indexes) const;
  // Counts the calls of Withdraw that took effect. If it rises during a call, what that call has
  // read is invalid, because a new primary may have been writing to the store.
  uint64_t withdrawals() const { return withdrawals_; }

  // These do not check for a newer primary. The first two return null if there is no such shard.
  std::shared_ptr<Shard> Served(int index) const;
  std::shared_ptr<storage::Store> StoreOf(int index) const;
  ShardList AllServed() const;

  int count() const { return static_cast<int>(identities_.size()); }  // Counts all shards.
  bool is_fixed() const { return is_fixed_; }
  storage::Environment& environment() { return environment_; }
  const DataDirectory& directory() const { return directory_; }

  // Runs work that waits for the disk or the network, many items at once.
  absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t)> work) {
    return RunInParallel(pool_, count, work);
  }

  absl::Status ChangeCatalog(const v1::ChangeCatalogRequest& request);
  absl::StatusOr<v1::ShareUsageResponse> ShareUsage(const v1::ShareUsageRequest& request) const;

  // Checkpoints every store, beside any other calls.
  absl::Status Checkpoint();
  // Stops the background work, and closes every store with a checkpoint. Nothing may be writing.
  absl::Status Close();

 private:
  struct Slot {
    std::shared_ptr<storage::Store> store;
    std::shared_ptr<Shard> shard;
  };

  storage::StoreOptions OptionsOf(int index) const;
  int Shares() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void DivideMemory();
  void ExpireClients();
  void TrimAllChanges();

  DataDirectory& directory_;
  const std::vector<uint64_t> identities_;  // Those of other servers may be 0.
  const bool is_fixed_;
  const bool sync_;
  const uint64_t cache_bytes_;  // This and log_bytes_ are totals over all stores.
  const uint64_t log_bytes_;
  storage::Environment environment_;

  absl::Mutex divide_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable absl::Mutex mutex_;
  std::vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  int expected_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> withdrawals_ = 0;

  ThreadPool pool_{16};
  std::unique_ptr<storage::Maintenance> maintenance_;
  std::unique_ptr<ExpirySweeper> sweeper_;
  absl::Time next_expiry_ = SteadyNow() + absl::Hours(1);  // Only expirer_ uses it.
  absl::Time next_warning_ = absl::InfinitePast();         // Only trimmer_ uses it.
  PeriodicTask expirer_;
  PeriodicTask trimmer_;
};

}  // namespace rowbank::server
