// Lets the server drop a table, or send a shard away, even when the disk is full.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "core/trouble.h"

namespace rocksdb {
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

// Holds some disk space in a file. When the disk or a quota fills, it refuses ordinary writes and
// gives up half of that space. It keeps the rest from other writers until Spend needs it.
// Thread-safe.
class DiskReserve {
 public:
  DiskReserve(rocksdb::FileSystem& fs, std::string directory);

  // Returns ResourceExhausted while the disk is full.
  absl::Status CheckRoom() const;

  // Takes the disk for full if `result`, the outcome of a write, says so. Returns `result`.
  absl::Status Observe(absl::Status result);
  // Runs `work`, which frees space or must not fail for want of it. If it finds the disk full, it
  // runs once more with all of the reserve given up.
  absl::Status Spend(absl::FunctionRef<absl::Status()> work);

  // Looks at the free space, and gives up or takes the reserve accordingly. Call it regularly.
  void Refresh();
  // Returns UINT64_MAX if the file system does not tell. It may know nothing of a quota.
  uint64_t FreeBytes() const;

 private:
  // Returns false, and holds what it held before, if there is no room for `bytes`.
  bool Grow(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ShrinkTo(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteFull() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  rocksdb::FileSystem& fs_;
  const std::string directory_;
  const std::string path_;
  uint64_t bytes_;  // The size of the whole reserve.
  absl::Mutex mutex_;
  uint64_t held_ ABSL_GUARDED_BY(mutex_) = 0;
  int spenders_ ABSL_GUARDED_BY(mutex_) = 0;
  std::atomic<bool> full_ = false;  // Changes under mutex_.
  Trouble trouble_{TroubleKind::kDiskFull};
};

}  // namespace rowbank::storage
