// The background work of a server's stores.
#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "storage/environment.h"
#include "storage/store.h"

namespace rowbank::storage {

// After this long a record is made durable, by a sync or a checkpoint. That bounds what a loss of
// power can take from a server without --sync.
inline constexpr absl::Duration kSyncInterval = absl::Seconds(10);

// Checkpoints stores before their writers have to, syncs their logs, reclaims the space of dropped
// tables, loads those that fit into their caches, and watches the disk. The stores are correct
// without it. Thread-safe.
class Maintenance {
 public:
  // The stores must outlive it, or their removal.
  explicit Maintenance(Environment& environment, const std::vector<Store*>& stores = {});
  ~Maintenance();

  void Add(Store& store);
  // Waits for the work under way on it. The store can reclaim no more.
  void Remove(Store& store);

 private:
  struct Entry {
    Store* store = nullptr;
    // InfiniteFuture while it is checkpointed, and a little ahead after a failure.
    absl::Time busy_until = absl::InfinitePast();
    bool preloaded = false;
    int users = 0;
    absl::Notification removed;
  };

  // Calls `work` for each store, which stays meanwhile.
  void ForEach(absl::FunctionRef<void(Entry&)> work);
  void RunCheckpoints();
  void RunSyncs();
  void RunReclaims();
  void RunPreloads();

  // The store to checkpoint now, which is then marked as busy and in use, or null.
  std::shared_ptr<Entry> PickStore();

  Environment& environment_;
  absl::Notification stop_;
  absl::Mutex mutex_;
  std::vector<std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_;
};

}  // namespace rowbank::storage
