#include "storage/store.h"

#include <algorithm>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"
#include "storage/linked.h"
#include "storage/sort_slots.h"

namespace rowbank::storage {
namespace {

// How long a write waits for a checkpoint that is late. Without that, a slow disk would leave most
// steps at full speed and stop the others for many times as long.
absl::Duration DelayFor(const Batch& batch, double pressure) {
  constexpr double kLateFrom = 0.84;
  constexpr double kSlowestBytesPerSecond = 16e6;
  const double lateness = std::clamp((pressure - kLateFrom) / (1 - kLateFrom), 0.0, 1.0);
  return absl::Seconds(lateness * static_cast<double>(batch.record_bytes()) /
                       kSlowestBytesPerSecond);
}

}  // namespace

absl::Status Store::Create(Environment& environment, const StoreOptions& options) {
  rocksdb::FileSystem& fs = environment.fs();
  RB_RETURN_IF_ERROR(ToStatus(fs.CreateDir(options.directory, {}, nullptr)));
  RB_ASSIGN_OR_RETURN(const LogCursor start,
                      RedoLog::Create(fs, LogPath(options.directory), options.identity));
  RB_RETURN_IF_ERROR(
      Database::Create(environment, DatabasePath(options.directory), options.identity, start));
  RB_RETURN_IF_ERROR(SyncDirectory(fs, options.directory));
  return SyncDirectory(fs, std::filesystem::path(options.directory).parent_path());
}

Store::Store(Environment& environment, const StoreOptions& options)
    : environment_(environment),
      options_(options),
      cache_(options.cache_bytes, options.most_cache_bytes),
      cache_capacity_(options.cache_bytes) {}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Environment& environment,
                                                   const StoreOptions& options) {
  std::unique_ptr<Store> store(new Store(environment, options));
  RB_ASSIGN_OR_RETURN(store->database_, Database::Open(environment, DatabasePath(options.directory),
                                                       options.identity));
  KillPoint("recovery.opened");
  const LogCursor& checkpoint = store->database_->opened_at();
  {
    const absl::MutexLock checkpoint_lock(&store->checkpoint_mutex_);
    const absl::MutexLock lock(&store->mutex_);
    store->checkpoint_position_ = checkpoint.position;
    store->committed_ = checkpoint;
  }
  RB_ASSIGN_OR_RETURN(store->log_, RedoLog::Open(environment.fs(), LogPath(options.directory),
                                                 options.identity, checkpoint, options.log_bytes));
  RB_RETURN_IF_ERROR(store->log_->Replay([&](const Batch& batch, const LogCursor& cursor) {
    store->mutex_.Lock();
    const bool has_room = store->cache_.HasRoomFor(batch);
    store->mutex_.Unlock();
    if (!has_room) RB_RETURN_IF_ERROR(store->Checkpoint());
    store->Commit(batch, cursor);
    KillPoint("recovery.replayed");
    return absl::OkStatus();
  }));
  return store;
}

absl::Status Store::Read(std::span<const Key> keys, size_t bytes_wanted, ValueVisitor visit) {
  std::vector<uint32_t> misses;
  const absl::MutexLock lock(&mutex_);
  cache_.Read(keys, bytes_wanted, visit, misses);
  status_.cache_hits += keys.size() - misses.size();
  status_.cache_misses += misses.size();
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

// A key that is not cached has its latest value in the database, or by now a later one.
absl::Status Store::Peek(std::span<const Key> keys, ValueVisitor visit) const {
  std::vector<uint32_t> misses;
  {
    const absl::MutexLock lock(&mutex_);
    cache_.Peek(keys, visit, misses);
  }
  return misses.empty() ? absl::OkStatus() : database_->Read(keys, misses, visit);
}

void Store::WalkCache(CacheWalk& walk, absl::FunctionRef<void(const Slot&)> visit) const {
  const absl::MutexLock lock(&mutex_);
  cache_.Walk(walk, visit);
}

bool Store::HasRoom(const Batch& batch, bool urgent) const {
  if (!log_->HasRoom(batch.record_bytes(), urgent)) return false;
  const absl::MutexLock lock(&mutex_);
  return urgent || cache_.HasRoomFor(batch);
}

absl::StatusOr<LogCursor> Store::Append(Batch& batch, const WriteOptions& options) {
  if (!options.urgent) RB_RETURN_IF_ERROR(environment_.reserve().CheckRoom());
  if (const absl::Duration delay = DelayFor(batch, pressure());
      delay > absl::ZeroDuration() && !options.urgent) {
    const absl::MutexLock lock(&mutex_);
    mutex_.AwaitWithTimeout(
        absl::Condition(
            +[](StoreStatus* status) { return !status->checkpointing; }, &status_),
        delay);
  }
  if (!HasRoom(batch, options.urgent)) {
    // The checkpoint under way, if there is one, may free enough.
    const absl::MutexLock lock(&checkpoint_mutex_);
    if (!HasRoom(batch, options.urgent)) RB_RETURN_IF_ERROR(CheckpointLocked());
  }
  absl::StatusOr<LogCursor> cursor = log_->Append(batch, options.urgent, options.epoch);
  if (absl::IsResourceExhausted(environment_.reserve().Observe(cursor.status())) &&
      options.urgent) {
    // Into the space that the reserve has left.
    cursor = log_->Append(batch, options.urgent, options.epoch);
  }
  if (cursor.ok() && options.sync) RB_RETURN_IF_ERROR(log_->Sync());
  return cursor;
}

void Store::Commit(const Batch& batch, const LogCursor& cursor) {
  const absl::MutexLock lock(&mutex_);
  cache_.Apply(batch);
  committed_ = cursor;
  status_.logged_bytes += batch.record_bytes();
  dirty_share_ = cache_.dirty_share();
  if (cache_.has_dirty_drop()) pending_drop_ = true;
}

absl::Status Store::Write(Batch& batch, const WriteOptions& options) {
  RB_ASSIGN_OR_RETURN(const LogCursor cursor, Append(batch, options));
  Commit(batch, cursor);
  return absl::OkStatus();
}

LogCursor Store::committed() const {
  const absl::MutexLock lock(&mutex_);
  return committed_;
}

void Store::Resize(size_t cache_bytes, uint64_t log_bytes) {
  log_->SetLimit(log_bytes);
  const absl::MutexLock lock(&mutex_);
  cache_capacity_ = cache_.SetCapacity(cache_bytes);
  dirty_share_ = cache_.dirty_share();
}

void Store::Lend(ptrdiff_t bytes) {
  const absl::MutexLock lock(&mutex_);
  cache_.Lend(bytes);
}

void Store::NoteEmpty(uint32_t table) {
  const absl::MutexLock lock(&mutex_);
  cache_.NoteEmpty(table);
}

void Store::PrepareScans() {
  const absl::MutexLock lock(&checkpoint_mutex_);
  // On a full disk a checkpoint would only use up the room that is kept for a drop.
  if (!environment_.reserve().CheckRoom().ok() || !CheckpointLocked().ok()) {
    scans_need_cache_ = true;
  }
}

absl::Status Store::ScanCheckpoint(const Key& first, ScanVisitor visit) {
  if (!scans_need_cache_) return database_->Scan(first, visit);
  const absl::MutexLock lock(&mutex_);
  const std::vector<const Slot*> newer = SortedByKey(cache_.Unwritten(first));
  auto next = newer.begin();
  bool more = true;
  const auto visit_next = [&] {
    const Slot& slot = **next++;
    more = slot.state != Slot::State::kPresent || visit(slot.key(), slot.value());
  };
  RB_RETURN_IF_ERROR(database_->Scan(first, [&](const Key& key, std::string_view value) {
    bool replaced = false;
    while (more && next != newer.end() && (*next)->key() <= key) {
      replaced = (*next)->key() == key;
      visit_next();
    }
    return more = more && (replaced || visit(key, value));
  }));
  while (more && next != newer.end()) visit_next();
  return absl::OkStatus();
}

absl::Status Store::Checkpoint() {
  const absl::MutexLock lock(&checkpoint_mutex_);
  return CheckpointLocked();
}

absl::Status Store::CheckpointLocked() {
  RB_RETURN_IF_ERROR(WriteBack(/*only_cut=*/true));
  return WriteBack(/*only_cut=*/false);
}

// The frozen values are the state at one position of the log, and enter the database together
// with that position. So the log need not be synced first: whatever power loss leaves of it either
// follows on from the database, or is ignored.
absl::Status Store::WriteBack(bool only_cut) {
  const absl::Time start = absl::Now();
  PendingCut cut = {.time = start};
  const RowCache::Frozen* frozen = nullptr;
  {
    const absl::MutexLock lock(&mutex_);
    const bool behind = committed_.position != checkpoint_position_ || cache_.has_dirty_values();
    if (!cut_ && (only_cut || !behind)) return absl::OkStatus();
    cut.cursor = committed_;
    cut = std::exchange(cut_, std::nullopt).value_or(cut);
    frozen = &cache_.Freeze();
    status_.checkpointing = true;
  }
  KillPoint("checkpoint.frozen");
  absl::Status ingested;
  if (cut.cursor.position != checkpoint_position_ || !frozen->slots.empty()) {
    ingested = Prefixed("checkpoint of " + options_.directory,
                        environment_.reserve().Observe(database_->Ingest(*frozen, cut.cursor)));
    if (ingested.ok()) {
      checkpoint_position_ = cut.cursor.position;
      if (cut.path.empty()) scans_need_cache_ = false;
      KillPoint("checkpoint.ingested");
      log_->Release(cut.cursor, cut.time);
      KillPoint("checkpoint.released");
    }
  }
  {
    const absl::MutexLock lock(&mutex_);
    cache_.Thaw(ingested.ok());
    ++thaws_;
    status_.checkpointing = false;
    if (ingested.ok()) ++status_.checkpoints;
    status_.checkpoint_time += std::max(absl::Now() - start, absl::ZeroDuration());
    dirty_share_ = cache_.dirty_share();
    pending_drop_ = cache_.has_dirty_drop();
    // A cut that was made meanwhile lacks what this failed to write, and fails with it.
    if (!ingested.ok() && cut_) cut = *std::exchange(cut_, std::nullopt);
  }
  if (!cut.path.empty()) {
    last_cut_path_ = cut.path;
    last_cut_result_ =
        ingested.ok() ? environment_.reserve().Observe(database_->Link(cut.path)) : ingested;
    KillPoint("snapshot.linked");
    const absl::MutexLock lock(&mutex_);
    cutting_ = cut_.has_value();
  }
  return ingested;
}

std::vector<Key> Store::UnwrittenKeys(uint32_t table, Kind kind) const {
  const absl::MutexLock lock(&mutex_);
  const std::vector<Slot*> slots = cache_.Unwritten({table, kind, INT64_MIN});
  std::vector<Key> keys(slots.size());
  std::ranges::transform(slots, keys.begin(), &Slot::key);
  return keys;
}

absl::Status Store::Cut(std::string path) {
  const absl::MutexLock lock(&mutex_);
  if (cut_) return absl::UnavailableError("an earlier snapshot has yet to be written");
  cut_ = {std::move(path), committed_, absl::Now()};
  cutting_ = true;
  cache_.Seal();
  return absl::OkStatus();
}

void Store::SettleCut() {
  mutex_.Lock();
  const bool unsettled = cutting_;
  mutex_.Unlock();
  if (!unsettled) return;  // With no wait for a checkpoint under way.
  const absl::MutexLock lock(&checkpoint_mutex_);
  WriteBack(/*only_cut=*/true).IgnoreError();  // FinishCut tells.
}

absl::Status Store::FinishCut(const std::string& path) {
  SettleCut();
  const absl::MutexLock lock(&checkpoint_mutex_);
  if (last_cut_path_ == path) return last_cut_result_;
  return absl::UnavailableError("a shard has restarted since the snapshot was cut");
}

absl::StatusOr<std::unique_ptr<Database>> Store::OpenCut(const std::string& path) const {
  return OpenLinked(environment_, path, options_.identity);
}

absl::Status Store::Close() {
  if (absl::Status written = Checkpoint(); !written.ok()) {
    log_->Sync().IgnoreError();  // The next best thing.
    return written;
  }
  return log_->Shrink();
}

StoreStatus Store::status() const {
  const absl::MutexLock lock(&mutex_);
  StoreStatus status = status_;
  status.cache_bytes = cache_.used_bytes();
  status.cache_evictions = cache_.evictions();
  return status;
}

void Store::WithoutCheckpoints(absl::FunctionRef<void(uint64_t)> work) {
  const absl::MutexLock lock(&checkpoint_mutex_);
  mutex_.Lock();
  const uint64_t committed = committed_.position;
  mutex_.Unlock();
  work(committed);
}

double Store::pressure() const {
  return std::max(dirty_share_.load(),
                  static_cast<double>(log_->live_bytes()) / static_cast<double>(log_->limit()));
}

}  // namespace rowbank::storage
