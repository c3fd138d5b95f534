// Notices a disk that hangs and a wall clock that is set, and reports them as troubles.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "core/periodic_task.h"
#include "core/trouble.h"
#include "storage/stall_detecting_fs.h"

namespace rowbank::server {

// It runs on a thread of its own, which waits for nothing that can hang. Thread-safe.
class Watchdog {
 public:
  // The disk counts as hung while one of the operations has lasted for `stall_time`.
  Watchdog(std::shared_ptr<storage::DiskOperations> operations, absl::Duration stall_time,
           std::string directory);

  bool disk_hangs() const { return disk_hangs_; }

 private:
  void CheckDisk();
  void CheckClock();

  const std::shared_ptr<storage::DiskOperations> operations_;
  const absl::Duration stall_time_;
  const std::string directory_;
  std::atomic<bool> disk_hangs_ = false;
  Trouble stall_{TroubleKind::kDiskStalled};
  Trouble step_{TroubleKind::kClockStep};
  absl::Duration clock_offset_;  // Of the wall clock from the steady one.
  absl::Time stepped_at_;
  PeriodicTask task_;
};

}  // namespace rowbank::server
