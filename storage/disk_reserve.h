// Lets the server drop a table even when the disk is full.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace rocksdb {
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

// Holds some disk space in a file. When the disk fills, it deletes the file and refuses ordinary
// writes, so that the space is left for dropping a table. Thread-safe.
class DiskReserve {
 public:
  DiskReserve(rocksdb::FileSystem& fs, std::string directory);

  // Returns ResourceExhausted while the disk is full.
  absl::Status CheckRoom() const;

  // Gives up the reserve if `result`, the outcome of a write, shows a full disk. Returns `result`.
  absl::Status Observe(absl::Status result);

  // Looks at the free space, and gives up or takes the reserve accordingly. Call it regularly.
  void Refresh();

 private:
  uint64_t FreeBytes() const;
  absl::Status Take() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveUp() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  rocksdb::FileSystem& fs_;
  const std::string directory_;
  const std::string path_;
  uint64_t bytes_;
  absl::Mutex mutex_;
  std::atomic<bool> full_ = false;  // Changes under mutex_.
};

}  // namespace rowbank::storage
