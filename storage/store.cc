#include "storage/store.h"

#include <algorithm>
#include <vector>

#include "absl/time/clock.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"

namespace rowbank::storage {
namespace {

std::string LogPath(const StoreOptions& options) { return options.directory + "/redo"; }
std::string DatabasePath(const StoreOptions& options) { return options.directory + "/db"; }

}  // namespace

absl::Status Store::Create(Environment& environment, const StoreOptions& options) {
  rocksdb::FileSystem& fs = environment.fs();
  RB_RETURN_IF_ERROR(ToStatus(fs.CreateDir(options.directory, {}, nullptr)));
  RB_ASSIGN_OR_RETURN(const LogCursor start,
                      RedoLog::Create(fs, LogPath(options), options.identity));
  RB_RETURN_IF_ERROR(Database::Create(environment, DatabasePath(options), options.identity, start));
  return SyncDirectory(fs, options.directory);
}

Store::Store(Environment& environment, const StoreOptions& options)
    : environment_(environment), options_(options), cache_(options.cache_bytes) {}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Environment& environment,
                                                   const StoreOptions& options) {
  std::unique_ptr<Store> store(new Store(environment, options));
  RB_ASSIGN_OR_RETURN(store->database_,
                      Database::Open(environment, DatabasePath(options), options.identity));
  const LogCursor& checkpoint = store->database_->opened_at();
  {
    const absl::MutexLock checkpoint_lock(&store->checkpoint_mutex_);
    const absl::MutexLock lock(&store->mutex_);
    store->checkpoint_position_ = checkpoint.position;
    store->committed_ = checkpoint;
  }
  RB_ASSIGN_OR_RETURN(store->log_, RedoLog::Open(environment.fs(), LogPath(options),
                                                 options.identity, checkpoint, options.log_bytes));
  RB_RETURN_IF_ERROR(store->log_->Replay([&](const Batch& batch, const LogCursor& cursor) {
    store->mutex_.Lock();
    const bool has_room = store->cache_.HasRoomFor(batch);
    store->mutex_.Unlock();
    if (!has_room) RB_RETURN_IF_ERROR(store->Checkpoint());
    store->Commit(batch, cursor);
    return absl::OkStatus();
  }));
  return store;
}

absl::Status Store::Read(std::span<const Key> keys, size_t bytes_wanted, ValueVisitor visit) {
  std::vector<uint32_t> misses;
  const absl::MutexLock lock(&mutex_);
  cache_.Read(keys, bytes_wanted, visit, misses);
  if (misses.empty()) return absl::OkStatus();
  std::vector<uint64_t> aligned;
  return database_->Read(keys, misses, [&](size_t i, std::optional<std::string_view> value) {
    mutex_.AssertHeld();
    cache_.Fill(keys[i], value);
    if (!value) return visit(i, value);
    aligned.resize(value->size() / 8 + 1);
    char* const copy = reinterpret_cast<char*>(aligned.data());
    visit(i, std::string_view(copy, value->copy(copy, value->size())));
  });
}

bool Store::HasRoom(const Batch& batch, bool urgent) const {
  if (!log_->HasRoom(batch.record_bytes(), urgent)) return false;
  const absl::MutexLock lock(&mutex_);
  return urgent || cache_.HasRoomFor(batch);
}

absl::StatusOr<LogCursor> Store::Append(Batch& batch, const WriteOptions& options) {
  if (!options.urgent) RB_RETURN_IF_ERROR(environment_.reserve().CheckRoom());
  if (!HasRoom(batch, options.urgent)) {
    // The checkpoint under way, if there is one, may free enough.
    const absl::MutexLock lock(&checkpoint_mutex_);
    if (!HasRoom(batch, options.urgent)) RB_RETURN_IF_ERROR(CheckpointLocked());
  }
  absl::StatusOr<LogCursor> cursor = log_->Append(batch, options.urgent);
  if (absl::IsResourceExhausted(environment_.reserve().Observe(cursor.status())) &&
      options.urgent) {
    cursor = log_->Append(batch, options.urgent);  // Into the space that the reserve has left.
  }
  if (cursor.ok() && options.sync) RB_RETURN_IF_ERROR(log_->Sync());
  return cursor;
}

void Store::Commit(const Batch& batch, const LogCursor& cursor) {
  const absl::MutexLock lock(&mutex_);
  cache_.Apply(batch);
  committed_ = cursor;
  dirty_share_ = cache_.dirty_share();
  if (cache_.has_dirty_drop()) pending_drop_ = true;
}

absl::Status Store::Write(Batch& batch, const WriteOptions& options) {
  RB_ASSIGN_OR_RETURN(const LogCursor cursor, Append(batch, options));
  Commit(batch, cursor);
  return absl::OkStatus();
}

void Store::NoteEmpty(uint32_t table) {
  const absl::MutexLock lock(&mutex_);
  cache_.NoteEmpty(table);
}

absl::Status Store::ScanCheckpoint(const Key& first, ScanVisitor visit) {
  return database_->Scan(first, visit);
}

absl::Status Store::Checkpoint() {
  const absl::MutexLock lock(&checkpoint_mutex_);
  return CheckpointLocked();
}

// The frozen values are the state at one position of the log, and enter the database together
// with that position. So the log need not be synced first: whatever power loss leaves of it either
// follows on from the database, or is ignored.
absl::Status Store::CheckpointLocked() {
  const absl::Time cut_time = absl::Now();
  LogCursor cut;
  const RowCache::Frozen* frozen = nullptr;
  {
    const absl::MutexLock lock(&mutex_);
    if (committed_.position == checkpoint_position_) return absl::OkStatus();
    cut = committed_;
    frozen = &cache_.Freeze();
  }
  const absl::Status ingested = environment_.reserve().Observe(database_->Ingest(*frozen, cut));
  if (ingested.ok()) {
    checkpoint_position_ = cut.position;
    log_->Release(cut, cut_time);
  }
  const absl::MutexLock lock(&mutex_);
  cache_.Thaw(ingested.ok());
  dirty_share_ = cache_.dirty_share();
  pending_drop_ = cache_.has_dirty_drop();
  return Prefixed("checkpoint of " + options_.directory, ingested);
}

absl::Status Store::Close() {
  if (absl::Status written = Checkpoint(); !written.ok()) {
    log_->Sync().IgnoreError();  // The next best thing.
    return written;
  }
  return log_->Shrink();
}

double Store::pressure() const {
  return std::max(dirty_share_.load(), static_cast<double>(log_->live_bytes()) /
                                           static_cast<double>(options_.log_bytes));
}

}  // namespace rowbank::storage
