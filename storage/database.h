// A shard's RocksDB instance.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/trouble.h"
#include "storage/disk_trouble.h"
#include "storage/environment.h"
#include "storage/key.h"
#include "storage/redo_log.h"
#include "storage/row_cache.h"

namespace rocksdb {
class DB;
}  // namespace rocksdb

namespace rowbank::storage {

class JobCountingEnv;

// Receives a key and its value, which is not aligned. It returns false to end the scan.
using ScanVisitor = absl::FunctionRef<bool(const Key&, std::string_view)>;

// Totals over the compactions since a database was opened. All but `failures` count successes.
struct CompactionCounts {
  std::atomic<uint64_t> count = 0;
  std::atomic<uint64_t> bytes_written = 0;
  std::atomic<uint64_t> microseconds = 0;
  std::atomic<uint64_t> failures = 0;
};

// Holds a shard exactly as it was at one position of its log. It changes only by ingesting one
// sorted file for each checkpoint, which is atomic, and costs a fraction of writing the same rows
// through a memtable.
//
// RocksDB before 7.10 can misorder an ingested file against a memtable, and can race it against a
// compaction that changes levels. Here no memtable is ever written, and there is only one level.
//
// Thread-safe, except that only one Ingest may run at a time.
class Database {
 public:
  enum class Mode { kCreate, kReadWrite, kReadOnly };
  enum class Scope { kKind, kTable, kAll };

  static absl::Status Create(Environment& environment, const std::string& path, uint64_t identity,
                             const LogCursor& cursor);
  // If the disk has no room to open it for writing, it serves reads until Resume succeeds.
  static absl::StatusOr<std::unique_ptr<Database>> Open(Environment& environment,
                                                        const std::string& path, uint64_t identity,
                                                        Mode mode);
  // Opens what Link has made, read-only. Returns DataLoss unless it holds the linked state.
  static absl::StatusOr<std::unique_ptr<Database>> OpenLinked(Environment& environment,
                                                              const std::string& path,
                                                              uint64_t identity);
  ~Database();

  // The position that the database had when it was opened.
  const LogCursor& opened_at() const { return opened_at_; }

  // Visits keys[i] for each i of `indexes`, which it sorts. The values are not aligned. If the disk
  // is slow to answer, `visit` is called from several threads, one at a time.
  absl::Status Read(std::span<const Key> keys, std::span<uint32_t> indexes, ValueVisitor visit);

  // Visits, in order, the keys from `first` on that share its table and kind, or a wider scope.
  absl::Status Scan(const Key& first, ScanVisitor visit, Scope scope = Scope::kKind);
  // Visits every key but the checkpoint's own, in order.
  absl::Status ScanAll(ScanVisitor visit);

  // Makes a durable copy in a new directory, which shares the table files through hard links.
  absl::Status Link(const std::string& path);

  // Makes a durable copy in a new directory, with only the values of `tables`, which must ascend.
  absl::Status Extract(const std::string& path, std::span<const uint32_t> tables);

  // Moves the database to `cursor`, durably. `changes` is all that has changed up to there.
  absl::Status Ingest(const RowCache::Frozen& changes, const LogCursor& cursor);

  // Puts the database back to work if an error of the disk has stopped it. Ingest does so too.
  // Those of the table files `leftovers` that a stopped database turns out not to list are deleted.
  absl::Status Resume(std::span<const std::string> leftovers = {});

  struct File {
    std::string name;
    uint64_t bytes;
  };
  // Lists the table files, oldest first.
  std::vector<File> Files() const;
  // Whether DiscardOldest can ever succeed. RocksDB 9.11 took away the call that it needs.
  static bool CanDiscard();
  // Removes `file` from the database, and with it every value that no newer file has. Returns
  // false, having done nothing, if it is not the oldest file or a compaction is due.
  bool DiscardOldest(const File& file);
  // With `eager`, files are merged early, which costs writes and makes reads cheaper.
  void SetCompaction(bool eager);

  uint64_t LiveBytes() const;
  // Estimates the bytes that one table takes in the files.
  uint64_t BytesOf(uint32_t table) const;
  // Whether a compaction or a Reclaim is running or waits for its turn.
  bool IsCompacting() const;
  const CompactionCounts& compactions() const { return compactions_; }

  // Declares that ingested files have deleted this share of a table's values. Their space then
  // counts as garbage, like that of a dropped table.
  void NoteDeleted(uint32_t table, double share);
  // Whether dropped tables and deleted values take enough space to be worth rewriting the rest.
  bool WantsReclaim() const;
  absl::Status Reclaim();

  // Between these two calls no file is deleted, not even an obsolete one. The calls may be nested.
  void KeepFiles();
  void StopKeepingFiles();

  // Ends a Reclaim that is under way, and fails later ones.
  void CancelReclaim();

 private:
  class Listener;

  Database(Environment& environment, std::string path, uint64_t identity);

  std::shared_ptr<rocksdb::DB> db() const;
  absl::Status Start(Mode mode);
  absl::Status ReadCheckpoint();
  absl::Status WriteFile(const std::string& path, const RowCache::Frozen& changes,
                         const LogCursor& cursor, uint64_t garbage_bytes);
  absl::Status IngestFile(const std::string& path);
  void AwaitCompaction() const;
  // Estimates the bytes of the stored values that `changes` deletes.
  uint64_t DeletedBytes(const RowCache::Frozen& changes) const;
  void NoteFreed(uint64_t bytes);
  // Reports damage to a shard's own database for as long as it stays open. Returns `result`.
  absl::Status NoteDamage(absl::Status result);

  Environment& environment_;
  const std::string path_;
  const uint64_t identity_;
  std::atomic<uint64_t> groups_read_ = 0;
  CompactionCounts compactions_;
  const std::unique_ptr<JobCountingEnv> env_;
  LogCursor opened_at_;
  absl::Mutex reclaim_mutex_;  // Keeps a Reclaim and a discard apart.
  absl::Mutex resume_mutex_;
  std::atomic<bool> read_only_for_now_ = false;
  std::atomic<bool> writer_open_ = false;  // An instance that writes has yet to close.
  std::atomic<bool> stopped_ = false;      // By an error of the disk, until it is opened anew.
  std::atomic<bool> damaged_ = false;      // Stopped for good.
  std::atomic<bool> reclaim_cancelled_ = false;
  DiskTrouble background_trouble_;
  std::atomic<bool> reports_damage_ = false;  // False for a snapshot, and for the verifier.
  Trouble damage_{TroubleKind::kDamage};
  std::atomic<bool> eager_ = false;
  std::atomic<uint64_t> garbage_bytes_ = 0;  // Estimates the space that Reclaim would free.
  std::atomic<uint64_t> deleted_bytes_ = 0;  // More of it, which is too little to count yet.
  mutable absl::Mutex db_mutex_;
  // It is the last member, since its background work uses the others.
  std::shared_ptr<rocksdb::DB> db_ ABSL_GUARDED_BY(db_mutex_);
};

}  // namespace rowbank::storage
