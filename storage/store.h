// One shard's bytes: a row cache and a redo log in front of RocksDB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "storage/batch.h"
#include "storage/checkpointer.h"
#include "storage/database.h"
#include "storage/environment.h"
#include "storage/key.h"
#include "storage/readable.h"

namespace rowbank::storage {

// Adds to the batch, as derived values, what one of its updates makes of the store's values. With
// `salvage`, a value that is lost to damage becomes an empty one, and is no error.
using UpdateFunction = absl::Status (*)(Readable&, const Batch::Entry& update, Batch&,
                                        bool salvage);

struct StoreOptions {
  std::string directory;
  // A random number that is recorded in the store's files, to tell them from another store's.
  uint64_t identity = 0;
  size_t cache_bytes = size_t{64} << 20;
  uint64_t log_bytes = uint64_t{64} << 20;
  // Resize can grow the cache up to the larger of this and cache_bytes.
  size_t most_cache_bytes = 0;
  UpdateFunction redo_update = nullptr;  // Without one, no batch may have an update.
};

struct WriteOptions {
  // Makes the batch survive a loss of power, and not only a crash of the process.
  bool sync = false;
  // Has Maintenance sync it within about a second, unless someone does so sooner.
  bool sync_later = false;
  // Marks a small batch that must succeed even when the disk is full, such as a drop.
  bool urgent = false;
  uint64_t epoch = 0;  // The primary's epoch. 0 keeps the epoch of the previous batch.
};

// A state of one open store.
struct StoreVersion {
  uint64_t instance = 0;
  uint64_t position = 0;  // It rises with every write, but is not that of the log.
};

// A store's metrics. The counters start at zero when it is opened.
struct StoreStatus {
  uint64_t checkpoints = 0;
  bool checkpointing = false;
  absl::Duration checkpoint_time = {};
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  size_t cache_bytes = 0;
  uint64_t cache_evictions = 0;
  uint64_t logged_bytes = 0;  // Includes the records that were replayed.
  uint64_t log_bytes = 0;     // The records that await a checkpoint.
  uint64_t log_capacity = 0;
  bool compacting = false;
  uint64_t compactions = 0;
  absl::Duration compaction_time = {};
  uint64_t compaction_bytes_written = 0;
  uint64_t database_bytes = 0;
};

// Keeps apart the threads that change or list the directories of a store's cuts.
struct CutDirectories {
  absl::Mutex mutex;
  std::string last_rewritten ABSL_GUARDED_BY(mutex);
};

// A durable map from keys to opaque bytes. The database holds the map as of the last checkpoint,
// and the log holds every batch since, so after any crash it comes back as a prefix of its batches.
// Destroying it without Close is as safe as a crash.
//
// One thread at a time may write, by calling Append and then Commit, or Write. Any thread may call
// the other methods at any time. No visitor may call back into the store.
class Store final : public Readable {
 public:
  // Makes an empty store in a directory that does not exist yet.
  static absl::Status Create(Environment& environment, const StoreOptions& options);
  // Opens a store and replays its log. A DataLoss error names what is damaged or missing.
  static absl::StatusOr<std::unique_ptr<Store>> Open(Environment& environment,
                                                     const StoreOptions& options);
  // Checkpoints the store and truncates its log. Nothing may be writing.
  absl::Status Close();
  ~Store() override;

  // Visits each key once, in any order, with no commit in between. `bytes_wanted` is a hint of how
  // much of each value the visitor reads.
  absl::Status Read(std::span<const Key> keys, size_t bytes_wanted, ValueVisitor visit) override;
  // Reads without changing the cache or its counters, and holds no lock while it reads the
  // database. Commits may come between the keys, and the values are not aligned.
  absl::Status Peek(std::span<const Key> keys, ValueVisitor visit) const override;
  // Visits, in order, the keys from `first` on that share its table and kind. The values are at
  // least as recent as the last checkpoint or Checkpointer::PrepareScans. It evicts nothing.
  absl::Status ScanCheckpoint(const Key& first, ScanVisitor visit) override;

  // Returns the present version. From the first call on, the store notes which keys are written.
  StoreVersion Version();
  // Returns the indexes of the keys that have been written since `version`, and of a few others.
  // For a version of another instance it returns all.
  std::vector<uint32_t> WrittenSince(const StoreVersion& version, std::span<const Key> keys) const;

  // Whether to log a change of the table as an update. A replay has to read the values that an
  // update changes, which is quick only if all of them fit the cache.
  bool PrefersUpdates(uint32_t table) const;
  // Derives the values of a batch that has come from a record, before it is appended.
  absl::Status Derive(Batch& batch, bool salvage = false);

  // Logs a batch, after a checkpoint if there is no room for it. After an error the batch has no
  // effect, unless failure() is now set: then it may come back at the next open.
  absl::StatusOr<LogCursor> Append(Batch& batch, const WriteOptions& options);
  // Makes the batch that was appended last visible to readers.
  void Commit(const Batch& batch, const LogCursor& cursor);
  absl::Status Write(Batch& batch, const WriteOptions& options = {});
  // Makes every appended batch survive a loss of power.
  absl::Status Sync();
  // Ends failure(), if the disk works again, by moving every committed batch to the database and
  // starting the log afresh. A batch whose Append has failed is then gone for good.
  absl::Status RepairLog();

  // Returns the place of the last commit in the log.
  LogCursor committed() const;
  // Returns the SteadyNow of the oldest batch that a loss of power could take, or InfiniteFuture.
  absl::Time at_risk_since() const;
  // Returns an error while the log cannot be trusted. Writes then fail, and reads still work.
  absl::Status failure() const;
  StoreStatus status() const;

  void Resize(size_t cache_bytes, uint64_t log_bytes);
  size_t cache_capacity() const;
  // Counts memory that the caller holds against the cache's capacity. A negative number returns it.
  void ChargeCache(ptrdiff_t bytes);
  // Declares that nothing has been stored under this table, so its misses can skip the database.
  void NoteEmpty(uint32_t table);
  // Declares that checkpoints have deleted this share of a table, whose space can now be reclaimed.
  void NoteDeleted(uint32_t table, double share);

  Checkpointer& checkpointer() { return checkpointer_; }
  CutDirectories& cut_directories() const { return cut_directories_; }
  // The state is opaque outside this folder.
  StoreState& state() const { return *state_; }
  uint64_t identity() const;
  // Unlike the identity, this is new each time that a store is opened.
  uint64_t instance() const;
  const std::string& directory() const;
  Environment& environment() const;
  static std::string LogPath(const std::string& directory) { return directory + "/redo"; }
  static std::string DatabasePath(const std::string& directory) { return directory + "/db"; }

 private:
  explicit Store(std::unique_ptr<StoreState> state);

  absl::Status Replay();
  absl::Status NoteLogResult(absl::Status result);

  const std::unique_ptr<StoreState> state_;
  Checkpointer checkpointer_;
  mutable CutDirectories cut_directories_;
};

}  // namespace rowbank::storage
