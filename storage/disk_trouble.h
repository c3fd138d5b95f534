// Reports the failures of one kind of work on the disk.
#pragma once

#include <atomic>

#include "absl/status/status.h"
#include "core/trouble.h"

namespace rowbank::storage {

// It is in trouble from a failure until the next success. Thread-safe.
class DiskTrouble {
 public:
  // Begins the trouble that `result` shows, or ends any if it is OK. Returns `result`.
  absl::Status Note(absl::Status result);
  void End() { Note(absl::OkStatus()).IgnoreError(); }

 private:
  std::atomic<bool> begun_ = false;  // Saves a success from taking any lock.
  Trouble full_{TroubleKind::kDiskFull};
  Trouble file_limit_{TroubleKind::kFileLimit};
  Trouble error_{TroubleKind::kDiskError};
};

}  // namespace rowbank::storage
