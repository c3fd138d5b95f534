// Keeps a snapshot's files open from one page to the next.
#pragma once

#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/catalog/snapshot_files.h"

namespace rowbank::server {

// Holds the few that were used last, each until it has been idle for some seconds. Thread-safe.
class OpenSnapshots {
 public:
  OpenSnapshots() : closer_(&OpenSnapshots::CloseIdle, this) {}
  ~OpenSnapshots();

  absl::StatusOr<std::shared_ptr<ShardSnapshot>> Get(const storage::Store& store, uint64_t id);
  // Those that a caller still has close when it lets go.
  void Close(uint64_t id);

 private:
  struct Entry {
    uint64_t store;  // Its identity.
    uint64_t id;
    std::shared_ptr<ShardSnapshot> snapshot;
    absl::Time used;
  };

  void CloseIdle();

  absl::Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::Notification stop_;
  std::thread closer_;
};

}  // namespace rowbank::server
