// A shard's redo log. docs/internals/formats.md gives its bytes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "storage/batch.h"
#include "storage/file_identity.h"

namespace rocksdb {
class FileSystem;
class FSRandomRWFile;
}  // namespace rocksdb

namespace rowbank::storage {

// The place just after one record.
struct LogCursor {
  uint64_t position = 0;  // The number of the record. The first is 1.
  uint64_t epoch = 0;
  uint64_t checksum = 0;  // The next record's checksum is seeded with it.
  uint64_t offset = 0;    // The next record is here, or at the start of the file.
};

// The fields of a record's header that replication needs.
struct RecordInfo {
  size_t bytes;  // Includes the header.
  uint64_t position;
  uint64_t epoch;
};
// `header` has Batch::kRecordHeaderBytes, and need not be aligned.
RecordInfo InfoOfRecord(const char* header);

// No log is limited to less than this.
inline constexpr uint64_t kShortestLogBytes = 256 << 10;

// The log is one file used as a ring, because overwriting pages costs a fraction of growing a file.
// The records after the tail are live. A checkpoint moves the tail, which frees those before it.
//
// One thread at a time may call Replay, HasRoom and Append. Any thread may call the rest.
class RedoLog {
 public:
  // The longest row of a sparse variable takes 64 MiB with its columns and its state.
  static constexpr size_t kMaxRecordBytes = size_t{72} << 20;
  // Ordinary records leave this much room free for urgent ones.
  static constexpr size_t kUrgentBytes = size_t{64} << 10;

  // Writes an empty log, and returns its tail.
  static absl::StatusOr<LogCursor> Create(rocksdb::FileSystem& fs, const std::string& path,
                                          uint64_t identity);

  // `tail` is where the last checkpoint ended. The file grows to about `limit` bytes. Call Replay
  // next.
  static absl::StatusOr<std::unique_ptr<RedoLog>> Open(rocksdb::FileSystem& fs,
                                                       const std::string& path, uint64_t identity,
                                                       const LogCursor& tail, uint64_t limit);
  ~RedoLog();

  // Returns the identity in the log's header without checking it, or 0 if it is unreadable.
  static uint64_t PeekIdentity(rocksdb::FileSystem& fs, const std::string& path);

  // Hands each live record to `apply`, in order. A damaged record ends the log: it is a torn tail,
  // unless it had been synced, which is DataLoss.
  absl::Status Replay(absl::FunctionRef<absl::Status(Batch&, const LogCursor&)> apply);

  // Whether a record fits before the tail moves. An empty log takes any record.
  bool HasRoom(size_t record_bytes, bool urgent) const;

  // Hands the record to the operating system, so that it outlives the process. After an error it
  // is not in the log, unless failure() is now set. An `epoch` of 0 keeps the previous one.
  absl::StatusOr<LogCursor> Append(Batch& batch, bool urgent, uint64_t epoch = 0);

  // Visits the records that follow the one at `position` and `epoch`, up to position `last`.
  // Returns NotFound unless that record is live or is the tail. Nothing may call Release meanwhile.
  absl::Status ReadAfter(uint64_t position, uint64_t epoch, uint64_t last,
                         absl::FunctionRef<absl::Status(const Buffer&)> visit);

  // Returns the lower of the limit and the cap, which follows the room on the disk. A file that is
  // already longer keeps its size until Shrink.
  uint64_t limit() const { return std::min(limit_.load(), cap_.load()); }
  void SetLimit(uint64_t bytes) { limit_ = bytes; }
  void SetCap(uint64_t bytes) { cap_ = bytes; }

  // Makes every appended record outlive a loss of power.
  absl::Status Sync();

  // Frees the records up to `tail`, which a checkpoint has made durable. The later ones were
  // appended no earlier than `cut_time`.
  void Release(const LogCursor& tail, absl::Time cut_time);

  // Cuts the file down to `bytes`, or to the end of the live records if that is further.
  absl::Status Shrink(uint64_t bytes = 0);

  // Makes a failed log usable again, if it has been released up to the last record that was
  // acknowledged. Any later record is discarded. Nothing may be appended meanwhile.
  absl::Status Reset();

  uint64_t file_bytes() const { return file_bytes_; }
  // The bytes of all records that have been appended or replayed since it was opened.
  uint64_t appended_bytes() const { return appended_bytes_; }
  // The bytes of the live records.
  uint64_t live_bytes() const;
  // Returns the SteadyNow of the oldest record that a loss of power could take, or InfiniteFuture.
  absl::Time at_risk_since() const;
  // Returns an error once the contents are unknown, as after a failed sync. Later writes then fail,
  // until Reset.
  absl::Status failure() const;

 private:
  RedoLog(rocksdb::FileSystem& fs, std::string path, const LogCursor& tail, uint64_t limit);

  absl::Status ReadFileHeader(uint64_t identity);
  // The record at `offset`, if it is whole and follows `previous`.
  absl::StatusOr<std::optional<Buffer>> ReadRecord(uint64_t offset, const LogCursor& previous);
  // The record that follows `previous`, if there is one, and where it lies.
  absl::StatusOr<std::optional<Buffer>> ReadNext(const LogCursor& previous, uint64_t& offset);
  absl::StatusOr<size_t> Read(uint64_t offset, size_t size, char* out);
  // Notes in the file that the log or the database has every record up to `position` on disk.
  absl::Status MarkDurable(uint64_t position);
  // Takes the synced records before `offset` out of the system's page cache.
  void UncacheUpTo(uint64_t offset) ABSL_EXCLUSIVE_LOCKS_REQUIRED(sync_mutex_);
  absl::Status CheckPresent() const;
  absl::Status Fail(const absl::Status& cause);

  // Whether the live records run to wrap_offset_ and go on at the start of the file.
  bool Wrapped() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  uint64_t FirstLiveOffset() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  std::optional<uint64_t> Place(size_t bytes, bool urgent) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Moves the head past the record that lies at `offset`.
  LogCursor Advance(uint64_t offset, const char* record) ABSL_LOCKS_EXCLUDED(mutex_);

  rocksdb::FileSystem& fs_;
  const std::string path_;
  std::atomic<uint64_t> limit_;
  std::atomic<uint64_t> cap_ = UINT64_MAX;
  std::atomic<uint64_t> file_bytes_ = 0;
  std::atomic<uint64_t> appended_bytes_ = 0;
  // This is random at every open. A record written over a torn one thus gets another checksum, and
  // the stale records behind the torn one cannot chain to it.
  const uint64_t generation_;
  std::unique_ptr<rocksdb::FSRandomRWFile> file_;
  std::optional<FileIdentity> file_identity_;
  std::optional<uint64_t> outdated_header_;  // The identity, while the file has an older format.

  absl::Mutex size_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);  // Keeps Append and Shrink apart.
  absl::Mutex mark_mutex_;
  uint64_t synced_position_ ABSL_GUARDED_BY(mark_mutex_) = 0;
  absl::Mutex sync_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  uint64_t uncached_up_to_ ABSL_GUARDED_BY(sync_mutex_) = 0;
  mutable absl::Mutex mutex_;
  LogCursor tail_ ABSL_GUARDED_BY(mutex_);
  LogCursor head_ ABSL_GUARDED_BY(mutex_);
  uint64_t wrap_position_ ABSL_GUARDED_BY(mutex_) = 0;  // The first record in the file.
  uint64_t wrap_offset_ ABSL_GUARDED_BY(mutex_) = 0;    // Where the record before it ends.
  absl::Time at_risk_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::storage
