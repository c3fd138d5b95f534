// One shard's bytes: a row cache and a redo log in front of RocksDB.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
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
  // The most that Resize can give the cache, if that is more.
  size_t most_cache_bytes = 0;
};

struct WriteOptions {
  // The batch is to outlive a loss of power, and not only the process.
  bool sync = false;
  // A small batch that must get through when the disk is full, such as a drop.
  bool urgent = false;
  uint64_t epoch = 0;  // 0 for that of the last batch.
};

// Counts run from Open.
struct StoreStatus {
  uint64_t checkpoints = 0;
  bool checkpointing = false;
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  size_t cache_bytes = 0;
  uint64_t cache_evictions = 0;
  uint64_t logged_bytes = 0;  // Replayed ones too.
  absl::Duration checkpoint_time = {};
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

  // As Read, but leaves the cache and its counts as they are, and holds no lock while it reads the
  // database. Commits may come between the keys, and the values are not aligned.
  absl::Status Peek(std::span<const Key> keys, ValueVisitor visit) const;
  // One step of RowCache::Walk. storage/walk.h is built on these two.
  void WalkCache(CacheWalk& walk, absl::FunctionRef<void(const Slot&)> visit) const;

  // Brings the keys' values into the cache, as Read would, but holds no lock while it reads the
  // database. It keeps `at_once` values in hand, and ends early once `stop` is set.
  absl::Status Prefetch(std::span<const Key> keys, size_t at_once, const std::atomic<bool>& stop);

  // Logs a batch, first making room by a checkpoint if need be. After an error the batch has no
  // effect, unless failure() is now set: then it may come back at the next open.
  absl::StatusOr<LogCursor> Append(Batch& batch, const WriteOptions& options);
  // Shows readers the batch that was appended last.
  void Commit(const Batch& batch, const LogCursor& cursor);
  absl::Status Write(Batch& batch, const WriteOptions& options = {});

  // Where the last commit lies in the log.
  LogCursor committed() const;

  void Resize(size_t cache_bytes, uint64_t log_bytes);
  size_t cache_capacity() const { return cache_capacity_; }

  // Counts memory that the caller holds against the cache's, or with a negative number no longer.
  void Lend(ptrdiff_t bytes);

  // Says that nothing has been stored under this table yet, which spares its misses the database.
  void NoteEmpty(uint32_t table);

  // Makes every committed batch show in later scans: by a checkpoint or, on a disk that takes
  // none, by having them look in the cache too, which is slower.
  void PrepareScans();
  // Visits, in order, the keys from `first` on that share its table and kind, as they were at the
  // last checkpoint or PrepareScans, or later. It evicts nothing. `visit` must not call the store.
  absl::Status ScanCheckpoint(const Key& first, ScanVisitor visit);

  // The keys of one table and kind that have changed since the last checkpoint.
  // Whatever this misses, a ScanCheckpoint that comes after it sees.
  std::vector<Key> UnwrittenKeys(uint32_t table, Kind kind) const;

  // Picks the last commit as the state to keep in the new directory `path`, whose parent lies in
  // this store's. It takes constant time and waits for no checkpoint: the next one stops at that
  // state and links the database's files. Unavailable while an earlier cut still awaits that.
  absl::Status Cut(std::string path);
  // Runs that checkpoint, unless it has run.
  void SettleCut();
  // The same, and then whether the latest cut was for `path` and is on disk.
  absl::Status FinishCut(const std::string& path);
  absl::StatusOr<std::unique_ptr<Database>> OpenCut(const std::string& path) const;

  // Writes all committed batches to the database and frees their log. Reads and writes go on.
  absl::Status Checkpoint();
  // The same, for background work. While the cache holds every value, it also writes again the few
  // that only the oldest files have, and discards those files. That takes the place of compaction,
  // at a fraction of its cost.
  absl::Status CheckpointAndTidy();
  // Reads the whole database into the cache if it fits, holding up nobody. Returns whether there is
  // no point in another try: it is done, or it does not fit, or cannot be read.
  bool Preload(const absl::Notification& stop);
  // Checkpoints and gives the log's space back. Nothing may be writing.
  absl::Status Close();

  // Calls `work` with the position of the last commit. Until it returns, the database stays at one
  // position and the log keeps all that follows it.
  void WithoutCheckpoints(absl::FunctionRef<void(uint64_t)> work);
  static std::string LogPath(const std::string& directory) { return directory + "/redo"; }
  static std::string DatabasePath(const std::string& directory) { return directory + "/db"; }

  // How near writes are to waiting for a checkpoint: from 0 to about 1.
  double pressure() const;
  // Whether a drop awaits the checkpoint that will free its space.
  bool has_pending_drop() const { return pending_drop_; }
  // Set once the log cannot be trusted. Reads still work.
  absl::Status failure() const { return log_->failure(); }
  StoreStatus status() const;

  uint64_t identity() const { return options_.identity; }
  const std::string& directory() const { return options_.directory; }
  Environment& environment() const { return environment_; }
  RedoLog& log() { return *log_; }
  Database& database() { return *database_; }

 private:
  Store(Environment& environment, const StoreOptions& options);

  bool HasRoom(const Batch& batch, bool urgent) const ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status CheckpointLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(checkpoint_mutex_);
  // Lists the files, oldest first, and gives new ones their tickets.
  std::vector<Database::File> NoteFiles() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tidy_mutex_);
  // Makes dirty every value with a ticket below `ticket`. Returns the ticket that has to be written
  // before the database can do without them, or nullopt if it may have missed one.
  std::optional<uint64_t> Renew(uint64_t ticket);
  // Moves the database to the pending cut if there is one, and otherwise, unless `only_cut`, to the
  // last commit.
  absl::Status WriteBack(bool only_cut) ABSL_EXCLUSIVE_LOCKS_REQUIRED(checkpoint_mutex_);

  struct PendingCut {
    std::string path = {};
    LogCursor cursor = {};
    absl::Time time = {};
  };

  Environment& environment_;
  const StoreOptions options_;
  std::unique_ptr<Database> database_;
  std::unique_ptr<RedoLog> log_;

  absl::Mutex tidy_mutex_ ABSL_ACQUIRED_BEFORE(checkpoint_mutex_);
  // By name. A value whose latest version lies in that file has a lower ticket than this.
  absl::flat_hash_map<std::string, uint64_t> file_tickets_ ABSL_GUARDED_BY(tidy_mutex_);

  absl::Mutex checkpoint_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  uint64_t checkpoint_position_ ABSL_GUARDED_BY(checkpoint_mutex_) = 0;
  std::string last_cut_path_ ABSL_GUARDED_BY(checkpoint_mutex_);
  absl::Status last_cut_result_ ABSL_GUARDED_BY(checkpoint_mutex_);

  // A miss holds it while it reads the database, so no write can come between the read and the
  // fill. Shards are what lets misses run in parallel.
  mutable absl::Mutex mutex_;
  RowCache cache_ ABSL_GUARDED_BY(mutex_);
  LogCursor committed_ ABSL_GUARDED_BY(mutex_);
  // While this stays the same, every value that is written stays in the cache.
  uint64_t thaws_ ABSL_GUARDED_BY(mutex_) = 0;
  StoreStatus status_ ABSL_GUARDED_BY(mutex_);
  std::optional<PendingCut> cut_ ABSL_GUARDED_BY(mutex_);  // Its values are sealed in the cache.
  bool cutting_ ABSL_GUARDED_BY(mutex_) = false;           // From a cut until its files are linked.
  std::atomic<size_t> cache_capacity_;
  std::atomic<double> dirty_share_ = 0;
  std::atomic<bool> pending_drop_ = false;
  std::atomic<bool> scans_need_cache_ = false;  // Changes under checkpoint_mutex_.
};

}  // namespace rowbank::storage
