// Keeps a snapshot's files open from one page to the next.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/periodic_task.h"
#include "server/catalog/snapshot_files.h"

namespace rowbank::server {

// A cache of the snapshots used last. Each is closed after a few idle seconds. Thread-safe.
class OpenSnapshots {
 public:
  // It has room for two snapshots of each of `shards` shards, which is what a diff reads.
  explicit OpenSnapshots(int shards);

  absl::StatusOr<std::shared_ptr<ShardSnapshot>> Get(const storage::Store& store,
                                                     const v1::SnapshotEntry& listed);
  // Evicts the snapshot. Its files close once no caller holds it any more.
  void Close(uint64_t id);

 private:
  struct Entry {
    uint64_t store;  // The store's instance.
    uint64_t id;
    std::shared_ptr<ShardSnapshot> snapshot;
    absl::Time used;
  };

  const size_t most_open_;
  absl::Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  PeriodicTask closer_;
};

}  // namespace rowbank::server
