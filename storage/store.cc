#include "storage/store.h"

#include <filesystem>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"
#include "storage/prefetch.h"
#include "storage/sort_slots.h"
#include "storage/store_state.h"

namespace rowbank::storage {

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

Store::Store(std::unique_ptr<StoreState> state)
    : state_(std::move(state)), checkpointer_(*state_) {}

Store::~Store() = default;

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Environment& environment,
                                                   const StoreOptions& options) {
  RB_ASSIGN_OR_RETURN(auto database, Database::Open(environment, DatabasePath(options.directory),
                                                    options.identity, Database::Mode::kReadWrite));
  KillPoint("recovery.opened");
  RB_ASSIGN_OR_RETURN(auto log,
                      RedoLog::Open(environment.fs(), LogPath(options.directory), options.identity,
                                    database->opened_at(), options.log_bytes));
  std::unique_ptr<Store> store(new Store(
      absl::WrapUnique(new StoreState{environment, options, std::move(database), std::move(log)})));
  RB_RETURN_IF_ERROR(store->Replay());
  return store;
}

absl::Status Store::Replay() {
  // Past this share of the database's bytes, one scan is quicker than reading rows one by one.
  constexpr uint64_t kDatabaseOverDerived = 128;
  uint64_t preload_at = state_->database->LiveBytes() / kDatabaseOverDerived;
  uint64_t derived_bytes = 0;
  bool disk_full = false;
  return state_->log->Replay([&](Batch& batch, const LogCursor& cursor) {
    RB_RETURN_IF_ERROR(
        Prefixed(absl::StrFormat("record %d of the log %s", cursor.position, LogPath(directory())),
                 Derive(batch, /*salvage=*/true)));
    derived_bytes += batch.derived_bytes().size();
    if (derived_bytes > preload_at) {
      preload_at = UINT64_MAX;
      if (state_->pending_drop) checkpointer_.Checkpoint().IgnoreError();
      Preload(*this, absl::Notification());
    }
    state_->mutex.Lock();
    const bool has_room = state_->cache.HasRoomFor(batch);
    state_->mutex.Unlock();
    if (!has_room && !disk_full) {
      // On a full disk the cache overshoots instead, until a checkpoint succeeds.
      absl::Status written = checkpointer_.Checkpoint();
      disk_full = absl::IsResourceExhausted(written);
      if (!written.ok() && !disk_full) return written;
    }
    Commit(batch, cursor);
    KillPoint("recovery.replayed");
    return absl::OkStatus();
  });
}

absl::Status Store::Close() {
  if (absl::Status written = checkpointer_.Checkpoint(); !written.ok()) {
    Sync().IgnoreError();  // The next open can then replay the whole log.
    return written;
  }
  RB_RETURN_IF_ERROR(state_->log->Shrink());
  return Sync();
}

absl::Status Store::Read(std::span<const Key> keys, size_t bytes_wanted, ValueVisitor visit) {
  std::vector<uint32_t> misses;
  const absl::MutexLock lock(&state_->mutex);
  state_->cache.Read(keys, bytes_wanted, visit, misses);
  state_->status.cache_hits += keys.size() - misses.size();
  state_->status.cache_misses += misses.size();
  if (misses.empty()) return absl::OkStatus();
  std::vector<uint64_t> aligned;
  return state_->database->Read(keys, misses, [&](size_t i, std::optional<std::string_view> value) {
    state_->mutex.AssertHeld();
    state_->cache.Fill(keys[i], value);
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
    const absl::MutexLock lock(&state_->mutex);
    state_->cache.Peek(keys, visit, misses);
  }
  return misses.empty() ? absl::OkStatus() : state_->database->Read(keys, misses, visit);
}

absl::Status Store::ScanCheckpoint(const Key& first, ScanVisitor visit) {
  if (!state_->scans_need_cache) return state_->database->Scan(first, visit);
  const absl::MutexLock lock(&state_->mutex);
  const std::vector<const Slot*> newer = SortedByKey(state_->cache.Unwritten(first));
  auto next = newer.begin();
  bool more = true;
  const auto visit_next = [&] {
    const Slot& slot = **next++;
    more = slot.state != Slot::State::kPresent || visit(slot.key(), slot.value());
  };
  RB_RETURN_IF_ERROR(state_->database->Scan(first, [&](const Key& key, std::string_view value) {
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

StoreVersion Store::Version() {
  const absl::MutexLock lock(&state_->mutex);
  if (!state_->recent_writes) {
    state_->recent_writes.emplace(state_->cache_capacity);
    state_->cache.Charge(static_cast<ptrdiff_t>(state_->recent_writes->bytes()));
  }
  return {state_->instance, state_->recent_writes->count()};
}

std::vector<uint32_t> Store::WrittenSince(const StoreVersion& version,
                                          std::span<const Key> keys) const {
  const absl::MutexLock lock(&state_->mutex);
  if (version.instance == state_->instance && state_->recent_writes) {
    return state_->recent_writes->Among(keys, version.position);
  }
  std::vector<uint32_t> all(keys.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

bool Store::PrefersUpdates(uint32_t table) const {
  const absl::MutexLock lock(&state_->mutex);
  return state_->options.redo_update != nullptr && state_->cache.HasAllOf(table);
}

absl::Status Store::Derive(Batch& batch, bool salvage) {
  for (size_t i = 0; i < batch.update_count(); ++i) {
    if (state_->options.redo_update == nullptr) {
      return absl::FailedPreconditionError("it has an update, which this store cannot redo");
    }
    RB_RETURN_IF_ERROR(state_->options.redo_update(*this, batch.update(i), batch, salvage));
  }
  return absl::OkStatus();
}

absl::StatusOr<LogCursor> Store::Append(Batch& batch, const WriteOptions& options) {
  DiskReserve& reserve = state_->environment.reserve();
  if (!options.urgent) RB_RETURN_IF_ERROR(reserve.CheckRoom());
  RB_RETURN_IF_ERROR(checkpointer_.MakeRoomFor(batch, options.urgent));
  const absl::MutexLock lock(&state_->append_mutex);
  LogCursor cursor;
  const auto append = [&] {
    RB_ASSIGN_OR_RETURN(cursor, state_->log->Append(batch, options.urgent, options.epoch));
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(NoteLogResult(options.urgent ? reserve.Spend(append) : append()));
  if (options.sync) RB_RETURN_IF_ERROR(Sync());
  if (options.sync_later) state_->syncs_later = true;
  state_->appended = cursor.position;
  return cursor;
}

absl::Status Store::NoteLogResult(absl::Status result) {
  if (absl::IsResourceExhausted(result)) return environment().reserve().Observe(std::move(result));
  return state_->log_trouble.Note(std::move(result));
}

absl::Status Store::RepairLog() {
  const absl::MutexLock lock(&state_->append_mutex);
  if (failure().ok()) return absl::OkStatus();
  if (committed().position < state_->appended) {
    return absl::UnavailableError("a batch has yet to be committed");
  }
  RB_RETURN_IF_ERROR(checkpointer_.Checkpoint());
  absl::Status reset;
  checkpointer_.WithoutCheckpoints([&](uint64_t) { reset = state_->log->Reset(); });
  return reset.ok() ? NoteLogResult(reset) : reset;
}

void Store::Commit(const Batch& batch, const LogCursor& cursor) {
  const absl::MutexLock lock(&state_->mutex);
  state_->cache.Apply(batch);
  state_->committed = cursor;
  state_->status.logged_bytes += batch.record_bytes();
  if (state_->recent_writes) state_->recent_writes->Note(batch);
  state_->MirrorCache();
}

absl::Status Store::Write(Batch& batch, const WriteOptions& options) {
  RB_ASSIGN_OR_RETURN(const LogCursor cursor, Append(batch, options));
  Commit(batch, cursor);
  return absl::OkStatus();
}

LogCursor Store::committed() const {
  const absl::MutexLock lock(&state_->mutex);
  return state_->committed;
}

void Store::Resize(size_t cache_bytes, uint64_t log_bytes) {
  state_->log->SetLimit(log_bytes);
  const absl::MutexLock lock(&state_->mutex);
  state_->cache_capacity = state_->cache.SetCapacity(cache_bytes);
  state_->MirrorCache();
}

void Store::ChargeCache(ptrdiff_t bytes) {
  const absl::MutexLock lock(&state_->mutex);
  state_->cache.Charge(bytes);
}

void Store::NoteEmpty(uint32_t table) {
  const absl::MutexLock lock(&state_->mutex);
  state_->cache.NoteEmpty(table);
}

void Store::NoteDeleted(uint32_t table, double share) {
  state_->database->NoteDeleted(table, share);
}

StoreStatus Store::status() const {
  state_->mutex.Lock();
  StoreStatus status = state_->status;
  status.cache_bytes = state_->cache.used_bytes();
  status.cache_evictions = state_->cache.evictions();
  state_->mutex.Unlock();
  status.log_bytes = state_->log->live_bytes();
  status.log_capacity = state_->log->limit();
  const Database& database = *state_->database;
  status.compacting = database.IsCompacting();
  status.compactions = database.compactions().count;
  status.compaction_time = absl::Microseconds(database.compactions().microseconds.load());
  status.compaction_bytes_written = database.compactions().bytes_written;
  status.database_bytes = database.LiveBytes();
  return status;
}

absl::Status Store::Sync() { return NoteLogResult(state_->log->Sync()); }
absl::Time Store::at_risk_since() const { return state_->log->at_risk_since(); }
absl::Status Store::failure() const { return state_->log->failure(); }
size_t Store::cache_capacity() const { return state_->cache_capacity; }
uint64_t Store::identity() const { return state_->options.identity; }
uint64_t Store::instance() const { return state_->instance; }
const std::string& Store::directory() const { return state_->options.directory; }
Environment& Store::environment() const { return state_->environment; }

}  // namespace rowbank::storage
