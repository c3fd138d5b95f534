// Keeps a connection's steps until they are on disk, and sends again those that a shard has lost.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/engine/cluster.h"
#include "client/engine/unsynced_points.h"
#include "client/engine/write.h"
#include "core/thread_pool.h"

namespace rowbank::client {

// A thread of its own has the shards sync, several steps at a time. Only the writer whose turn it
// is may call Keep and Settle. Any thread may call the rest. The cluster must outlive it.
class UnsyncedWrites {
 public:
  using Recover = std::function<void(const net::CallContext&)>;

  // The thread calls `recover` when it finds that a write is lost. That has to lead to Settle.
  UnsyncedWrites(const Cluster& cluster, Recover recover)
      : cluster_(cluster), recover_(std::move(recover)) {}
  ~UnsyncedWrites() { Stop(); }

  // Takes over the parts of `write` that have been acknowledged as unsynced.
  void Keep(Write& write);
  // Returns once every write is on disk. One that is lost, and can never apply again, is given up
  // and handed to `give_up`. After an error the rest stay kept.
  absl::Status Settle(const net::CallContext& context,
                      absl::FunctionRef<void(const absl::Status&)> give_up);

  // Whether the next write has to wait for Settle: the kept ones take too much memory, or a shard
  // has failed to sync.
  bool MustSettle() const;
  bool empty() const;
  std::shared_ptr<const UnsyncedPoints> points() const;

  // Ends the thread's work, and waits for that.
  void Stop();

 private:
  // Syncs the shards, and forgets the parts that they have. Returns whether any of those that were
  // kept at the call is left, and so is lost.
  absl::StatusOr<bool> Sync(const net::CallContext& context) ABSL_LOCKS_EXCLUDED(mutex_);
  void Recount() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SyncUntilEmpty();

  const Cluster& cluster_;
  const Recover recover_;
  mutable absl::Mutex mutex_;
  // Oldest first. Each has only unsynced parts, and changes only under the lock.
  std::deque<std::unique_ptr<Write>> writes_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<const UnsyncedPoints> points_ ABSL_GUARDED_BY(mutex_) =
      std::make_shared<UnsyncedPoints>();
  bool failing_ ABSL_GUARDED_BY(mutex_) = false;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> stopping_ = false;
  ThreadPool syncer_{1};
};

}  // namespace rowbank::client
