// The background work of a server's stores.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "core/periodic_task.h"
#include "storage/disk_trouble.h"
#include "storage/environment.h"
#include "storage/file_discarder.h"
#include "storage/log_trimmer.h"
#include "storage/store.h"

namespace rowbank::storage {

// Checkpoints stores before their writers have to, fits their logs to the disk, reclaims the space
// of deleted values, loads the stores that fit into their caches, and puts them back to work after
// a disk has failed. It also syncs the writes that nobody has synced. The stores are
// correct without it. Thread-safe.
class Maintenance {
 public:
  // Each store must stay open until it is removed or this object is destroyed. A store that has
  // had no writes for `idle_after` is checkpointed, and its log emptied.
  explicit Maintenance(Environment& environment, const std::vector<Store*>& stores = {},
                       absl::Duration idle_after = absl::Minutes(1));
  ~Maintenance();

  void Add(Store& store);
  // Waits for the work under way on the store, which cannot reclaim space afterwards.
  void Remove(Store& store);

 private:
  struct Entry {
    Entry(Store& store, absl::Duration idle_after)
        : store(&store), discarder(store), trimmer(store, idle_after) {}

    Store* const store;
    FileDiscarder discarder;
    LogTrimmer trimmer;
    std::atomic<bool> frees_log = false;  // The trimmer has asked for a checkpoint.
    bool failed = false;                  // The log had failed at the last look.
    DiskTrouble reclaim_trouble;
    // No checkpoint starts before this time. It is InfiniteFuture while one is under way.
    absl::Time busy_until = absl::InfinitePast();
    bool preloaded = false;
    int users = 0;
    absl::Notification removed;
  };

  // Calls `work` for each store. Remove waits for it to return.
  void ForEach(absl::FunctionRef<void(Entry&)> work);
  void SyncLogs();
  void CapLogs();
  void FitLogsToDisk();
  void Repair();
  // Each of these does one round of its work, and returns the pause before the next.
  absl::Duration CheckpointOne();
  absl::Duration ReclaimSpace();
  absl::Duration PreloadCaches();

  // Returns the store to checkpoint now, marked as busy and in use, or null if none is due.
  std::shared_ptr<Entry> PickStore();

  Environment& environment_;
  const absl::Duration idle_after_;
  absl::Mutex mutex_;
  std::vector<std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
  std::deque<PeriodicTask> tasks_;
};

}  // namespace rowbank::storage
