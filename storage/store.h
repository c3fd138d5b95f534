// One shard's bytes: a row cache and a redo log in front of RocksDB.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "storage/batch.h"
#include "storage/database.h"
#include "storage/environment.h"
#include "storage/key.h"
#include "storage/redo_log.h"
#include "storage/row_cache.h"

namespace rowbank::storage {

struct StoreOptions {
  std::string directory;
  // Tells this store's files from any other's.
  uint64_t identity = 0;
  size_t cache_bytes = size_t{64} << 20;
  uint64_t log_bytes = uint64_t{64} << 20;
};

struct WriteOptions {
  // The batch is to outlive a loss of power, and not only the process.
  bool sync = false;
  // A small batch that must get through when the disk is full, such as a drop.
  bool urgent = false;
};

// A durable map from keys to opaque bytes. The database holds it as of the last checkpoint, and
// the log holds every batch since, so after any crash it comes back as a prefix of its batches.
// Destroying it without Close is as safe as a crash.
//
// One thread at a time may write: call Append and then Commit, or Write. Any thread may call the
// rest, at any time.
class Store {
 public:
  // Makes an empty store in a directory that does not exist yet.
  static absl::Status Create(Environment& environment, const StoreOptions& options);
  // Opens a store and replays its log. DataLoss names what is damaged or missing.
  static absl::StatusOr<std::unique_ptr<Store>> Open(Environment& environment,
                                                     const StoreOptions& options);

  // Visits each key once, in any order, with no commit in between. `visit` must not call the
  // store. `bytes_wanted` is a hint: how much of each value it reads.
  absl::Status Read(std::span<const Key> keys, size_t bytes_wanted, ValueVisitor visit);

  // Logs a batch, first making room by a checkpoint if need be. After an error the batch has no
  // effect, unless failure() is now set: then it may come back at the next open.
  absl::StatusOr<LogCursor> Append(Batch& batch, const WriteOptions& options);
  // Shows readers the batch that was appended last.
  void Commit(const Batch& batch, const LogCursor& cursor);
  absl::Status Write(Batch& batch, const WriteOptions& options = {});

  // Says that nothing has been stored under this table yet, which spares its misses the database.
  void NoteEmpty(uint32_t table);

  // Visits, in order, the keys from `first` on that share its table and kind, as they were at the
  // last checkpoint. It leaves the cache alone.
  absl::Status ScanCheckpoint(const Key& first, ScanVisitor visit);

  // Writes all committed batches to the database and frees their log. Reads and writes go on.
  absl::Status Checkpoint();
  // Checkpoints and gives the log's space back. Nothing may be writing.
  absl::Status Close();

  // How near writes are to waiting for a checkpoint: from 0 to about 1.
  double pressure() const;
  // Whether a drop awaits the checkpoint that will free its space.
  bool has_pending_drop() const { return pending_drop_; }
  // Set once the log cannot be trusted. Reads still work.
  absl::Status failure() const { return log_->failure(); }

  const std::string& directory() const { return options_.directory; }
  RedoLog& log() { return *log_; }
  Database& database() { return *database_; }

 private:
  Store(Environment& environment, const StoreOptions& options);

  bool HasRoom(const Batch& batch, bool urgent) const ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status CheckpointLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(checkpoint_mutex_);

  Environment& environment_;
  const StoreOptions options_;
  std::unique_ptr<Database> database_;
  std::unique_ptr<RedoLog> log_;

  absl::Mutex checkpoint_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  uint64_t checkpoint_position_ ABSL_GUARDED_BY(checkpoint_mutex_) = 0;

  // A miss holds it while it reads the database, so no write can come between the read and the
  // fill. Shards are what lets misses run in parallel.
  mutable absl::Mutex mutex_;
  RowCache cache_ ABSL_GUARDED_BY(mutex_);
  LogCursor committed_ ABSL_GUARDED_BY(mutex_);
  std::atomic<double> dirty_share_ = 0;
  std::atomic<bool> pending_drop_ = false;
};

}  // namespace rowbank::storage
