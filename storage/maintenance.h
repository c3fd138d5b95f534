// The background work of a server's stores.
#pragma once

#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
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
// without it. They must outlive it.
class Maintenance {
 public:
  Maintenance(Environment& environment, std::vector<Store*> stores);
  ~Maintenance();

 private:
  void RunCheckpoints();
  void RunSyncs();
  void RunReclaims();
  void RunPreloads();

  // The index of the store to checkpoint now, which is then marked as busy, or -1.
  int PickStore();

  Environment& environment_;
  const std::vector<Store*> stores_;
  absl::Notification stop_;
  absl::Mutex mutex_;
  // For each store: InfiniteFuture while it is checkpointed, and a little ahead after a failure.
  std::vector<absl::Time> busy_until_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_;
};

}  // namespace rowbank::storage
