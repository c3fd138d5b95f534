// The background work of a server's stores.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "core/periodic_task.h"
#include "storage/environment.h"
#include "storage/file_discarder.h"
#include "storage/store.h"

namespace rowbank::storage {

// Checkpoints stores before their writers have to, syncs their logs, reclaims the space of dropped
// tables, loads those that fit into their caches, and watches the disk. The stores are correct
// without it. Thread-safe.
class Maintenance {
 public:
  // Each store must stay open until it is removed or this object is destroyed.
  explicit Maintenance(Environment& environment, const std::vector<Store*>& stores = {});
  ~Maintenance();

  void Add(Store& store);
  // Waits for the work under way on the store, which cannot reclaim space afterwards.
  void Remove(Store& store);

 private:
  struct Entry {
    explicit Entry(Store& store) : store(&store), discarder(store) {}

    Store* const store;
    FileDiscarder discarder;
    // No checkpoint starts before this time. It is InfiniteFuture while one is under way.
    absl::Time busy_until = absl::InfinitePast();
    bool preloaded = false;
    int users = 0;
    absl::Notification removed;
  };

  // Calls `work` for each store. Remove waits for it to return.
  void ForEach(absl::FunctionRef<void(Entry&)> work);
  void SyncLogs();
  // Each of these does one round of its work, and returns the pause before the next.
  absl::Duration CheckpointOne();
  absl::Duration ReclaimSpace();
  absl::Duration PreloadCaches();

  // Returns the store to checkpoint now, marked as busy and in use, or null if none is due.
  std::shared_ptr<Entry> PickStore();

  Environment& environment_;
  absl::Mutex mutex_;
  std::vector<std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
  std::deque<PeriodicTask> tasks_;
};

}  // namespace rowbank::storage
