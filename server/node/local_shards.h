// The shards that one server hosts.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "core/thread_pool.h"
#include "server/node/data_directory.h"
#include "server/config/memory_plan.h"
#include "server/config/options.h"
#include "server/shard/shard.h"
#include "server/node/sweep.h"
#include "storage/environment.h"
#include "storage/maintenance.h"

namespace rowbank::server {

using ShardList = std::vector<std::shared_ptr<Shard>>;

// Has a store for each copy here, and a Shard on top of each that this server is the primary of.
// It keeps up their background work. Only in a cluster on etcd do either come and go. Thread-safe.
class LocalShards {
 public:
  // With no stores yet. `memory` was planned for `planned` of them. The directory must outlive it.
  LocalShards(DataDirectory& directory, const ServerOptions& options, const MemoryPlan& memory,
              int planned);
  ~LocalShards();

  // Serves the shards `own` for good. It makes them if the directory is blank.
  absl::Status OpenFixed(std::span<const int> own);

  // One thread at a time may call these for a shard.
  absl::Status CreateStore(int index);
  absl::StatusOr<std::shared_ptr<storage::Store>> OpenStore(int index);
  // Waits until nobody else has the store, and closes it with no checkpoint.
  void CloseStore(int index);
  absl::Status Serve(int index, std::shared_ptr<Journal> journal, uint32_t stranded_through);
  // Any thread may call it.
  void Withdraw(int index, const Journal& journal);

  // Divides the cache and the logs among so many copies, or among those that are open if more.
  void ExpectCopies(int count);

  // For a call: fails unless this server can answer for the shard at this moment.
  absl::StatusOr<std::shared_ptr<Shard>> Find(uint32_t index) const;
  // The same for each of them, or with none for all that are served.
  absl::StatusOr<ShardList> Select(const google::protobuf::RepeatedField<uint32_t>& indexes) const;
  // What a call has read is valid only if this has not risen meanwhile: another primary may be
  // writing to the store.
  uint64_t withdrawals() const { return withdrawals_; }

  // For background work and for reports. The first two return null if there is none.
  std::shared_ptr<Shard> Served(int index) const;
  std::shared_ptr<storage::Store> StoreOf(int index) const;
  ShardList AllServed() const;

  int count() const { return static_cast<int>(identities_.size()); }  // In the cluster.
  bool is_fixed() const { return is_fixed_; }
  storage::Environment& environment() { return environment_; }
  const DataDirectory& directory() const { return directory_; }

  // Calls `work` for each of [0, count), many at once: for work that waits for the disk.
  absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t)> work);

  absl::Status ChangeCatalog(const v1::ChangeCatalogRequest& request);

  // Checkpoints every store, beside any other calls.
  absl::Status Checkpoint();
  // Checkpoints every store. Nothing may be writing.
  absl::Status Close();

 private:
  struct Slot {
    std::shared_ptr<storage::Store> store;
    std::shared_ptr<Shard> shard;
  };

  storage::StoreOptions OptionsOf(int index) const;
  int Shares() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Divide();
  void StopBackgroundWork();
  void ExpireClients();
  void TrimChanges();

  DataDirectory& directory_;
  const std::vector<uint64_t> identities_;  // Of this server's shards, at least.
  const bool is_fixed_;
  const bool sync_;
  const uint64_t cache_bytes_;  // Of all stores together, as is the next.
  const uint64_t log_bytes_;
  storage::Environment environment_;

  absl::Mutex divide_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable absl::Mutex mutex_;
  std::vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  int expected_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> withdrawals_ = 0;

  ThreadPool pool_{16};
  std::unique_ptr<storage::Maintenance> maintenance_;
  std::unique_ptr<Sweeper> sweeper_;
  absl::Notification stop_;
  std::thread expirer_;
  std::thread trimmer_;
};

}  // namespace rowbank::server
