// The data of an open Store. Only this folder and tests may include it.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/random.h"
#include "storage/database.h"
#include "storage/disk_trouble.h"
#include "storage/recent_writes.h"
#include "storage/redo_log.h"
#include "storage/row_cache.h"
#include "storage/store.h"

namespace rowbank::storage {

// The Store owns it, and shares it with the code that checkpoints, prefetches and walks the store.
struct StoreState {
  // A position at which a checkpoint has to stop, and the directory to link its files into.
  struct Cut {
    std::string path = {};
    LogCursor cursor = {};
    absl::Time time = {};
  };

  // Brings the mirrors of the cache up to date.
  void MirrorCache() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    dirty_share = cache.dirty_share();
    cache_pressure = cache.pressure();
    pending_drop = cache.has_dirty_drop();
  }

  Environment& environment;
  const StoreOptions options;
  const std::unique_ptr<Database> database;
  const std::unique_ptr<RedoLog> log;
  const uint64_t instance = RandomId();

  // A miss holds it while it reads the database, so no write can come between the read and the
  // fill. Misses still run in parallel, because each shard has a store of its own.
  absl::Mutex mutex{};
  RowCache cache ABSL_GUARDED_BY(mutex){options.cache_bytes, options.most_cache_bytes};
  LogCursor committed ABSL_GUARDED_BY(mutex) = database->opened_at();
  // Counts the checkpoints that have ended. No written value is evicted until it rises.
  uint64_t thaws ABSL_GUARDED_BY(mutex) = 0;
  // Set from the first call of Store::Version on.
  std::optional<RecentWrites> recent_writes ABSL_GUARDED_BY(mutex) = {};
  StoreStatus status ABSL_GUARDED_BY(mutex) = {};
  std::optional<Cut> pending_cut ABSL_GUARDED_BY(mutex) = {};  // The cache has sealed its values.
  bool cutting ABSL_GUARDED_BY(mutex) = false;  // True from a cut until its files are linked.

  absl::Mutex append_mutex{};  // Keeps Append and RepairLog apart. It is taken before any other.
  // The position of the last batch for which Append has succeeded, or 0 if there has been none.
  uint64_t appended ABSL_GUARDED_BY(append_mutex) = 0;
  std::atomic<bool> syncs_later = false;  // Some batch has had WriteOptions::sync_later.
  DiskTrouble log_trouble{};
  DiskTrouble checkpoint_trouble{};

  // These mirror the cache, so that they can be read without the lock.
  std::atomic<size_t> cache_capacity = options.cache_bytes;
  std::atomic<double> dirty_share = 0;
  std::atomic<double> cache_pressure = 0;
  std::atomic<bool> pending_drop = false;
  // True while scans must merge the cache into the database. Only the Checkpointer changes it.
  std::atomic<bool> scans_need_cache = false;
};

}  // namespace rowbank::storage
