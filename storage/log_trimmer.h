// Keeps the redo logs from taking disk space that is short, or that they do not use.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"
#include "storage/store.h"

namespace rowbank::storage {

// It looks after one store, which must outlive it. One thread at a time may call it.
class LogTrimmer {
 public:
  // A log is idle once next to nothing has been written to it for `idle_after`.
  LogTrimmer(Store& store, absl::Duration idle_after);

  // Returns how long each of `logs` logs may be, if they take `log_bytes` together and the disk has
  // `free_bytes` more.
  static uint64_t CapFor(uint64_t free_bytes, uint64_t log_bytes, size_t logs);

  // Gives back the end of a file that is unused or too long, if no live record lies there. Returns
  // whether a checkpoint should run, so that the next call can give back more.
  bool Trim();

 private:
  bool IsIdle();

  Store& store_;
  const absl::Duration idle_after_;
  absl::Time busy_time_;            // When the log was last seen to be in use,
  uint64_t busy_logged_bytes_ = 0;  // and what had been logged until then.
};

}  // namespace rowbank::storage
