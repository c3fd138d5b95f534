// Moves a store's committed values from its cache into its database.
#pragma once

#include <cstdint>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "storage/batch.h"

namespace rowbank::storage {

struct StoreState;

// Each Store owns one. It runs one checkpoint at a time, on the caller's thread, while reads and
// writes go on. Thread-safe.
class Checkpointer {
 public:
  explicit Checkpointer(StoreState& state);

  // Writes all committed batches to the database, and frees their space in the log. On a full disk
  // it spends the reserve, as LinkDatabase does.
  absl::Status Checkpoint();
  // Returns once the log and the cache have room for `batch`, which may take a checkpoint. It also
  // delays the caller, who must be the store's writer, while a checkpoint is late.
  absl::Status MakeRoomFor(const Batch& batch, bool urgent);
  // Makes every committed batch visible to later scans. If the disk takes no checkpoint, the scans
  // look in the cache too, which is slower.
  void PrepareScans();

  // Marks the last commit as the state to keep in the new directory `path`, whose parent lies in
  // the store's directory. It takes constant time: the next checkpoint stops at that state and
  // hard-links the database's files. Returns Unavailable while an earlier cut is pending.
  absl::Status Cut(std::string path);
  // Runs the checkpoint of a pending cut, if there is one.
  void SettleCut();
  // Settles the cut, and fails unless the latest one was for `path` and is now on disk.
  absl::Status FinishCut(const std::string& path);

  // Calls `work` with the position of the last commit. Until it returns, the database stays at one
  // position and the log keeps all the records that follow it.
  void WithoutCheckpoints(absl::FunctionRef<void(uint64_t)> work);
  // These two call RedoLog::ReadAfter and Database::Link while no checkpoint can run.
  absl::Status ReadLogAfter(uint64_t position, uint64_t epoch, uint64_t last,
                            absl::FunctionRef<absl::Status(const Buffer&)> visit);
  absl::Status LinkDatabase(const std::string& path);

  // Returns how close writes are to waiting for a checkpoint, from 0 to about 1.
  double pressure() const;

 private:
  bool HasRoom(const Batch& batch, bool urgent) const;
  absl::Status CheckpointWithReserve() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckpointLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Moves the database to the pending cut if there is one, and otherwise, unless `only_cut`, to the
  // last commit.
  absl::Status WriteBack(bool only_cut) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  StoreState& state_;
  absl::Mutex mutex_;  // Held for a whole checkpoint, and always taken before StoreState::mutex.
  uint64_t position_ ABSL_GUARDED_BY(mutex_);  // The last log record that the database holds.
  std::string last_cut_path_ ABSL_GUARDED_BY(mutex_);
  absl::Status last_cut_result_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::storage
