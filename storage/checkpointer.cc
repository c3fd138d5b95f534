#include "storage/checkpointer.h"

#include <algorithm>
#include <utility>

#include "core/clock.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "storage/store_state.h"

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

Checkpointer::Checkpointer(StoreState& state)
    : state_(state), position_(state.database->opened_at().position) {}

bool Checkpointer::HasRoom(const Batch& batch, bool urgent) const {
  if (!state_.log->HasRoom(batch.record_bytes(), urgent)) return false;
  const absl::MutexLock lock(&state_.mutex);
  return urgent || state_.cache.HasRoomFor(batch);
}

absl::Status Checkpointer::MakeRoomFor(const Batch& batch, bool urgent) {
  if (const absl::Duration delay = DelayFor(batch, pressure());
      delay > absl::ZeroDuration() && !urgent) {
    const absl::MutexLock lock(&state_.mutex);
    AwaitFor(state_.mutex,
             absl::Condition(
                 +[](StoreStatus* status) { return !status->checkpointing; }, &state_.status),
             delay);
  }
  if (HasRoom(batch, urgent)) return absl::OkStatus();
  // The checkpoint under way, if there is one, may free enough.
  const absl::MutexLock lock(&mutex_);
  if (HasRoom(batch, urgent)) return absl::OkStatus();
  return urgent ? CheckpointWithReserve() : CheckpointLocked();
}

void Checkpointer::PrepareScans() {
  const absl::MutexLock lock(&mutex_);
  // On a full disk a checkpoint would only use up the room that is kept for a drop.
  if (!state_.environment.reserve().CheckRoom().ok() || !CheckpointLocked().ok()) {
    state_.scans_need_cache = true;
  }
}

absl::Status Checkpointer::Checkpoint() {
  const absl::MutexLock lock(&mutex_);
  return CheckpointWithReserve();
}

// The log gives back about as much as a checkpoint takes.
absl::Status Checkpointer::CheckpointWithReserve() {
  return state_.environment.reserve().Spend([this] {
    mutex_.AssertHeld();
    return CheckpointLocked();
  });
}

absl::Status Checkpointer::CheckpointLocked() {
  RB_RETURN_IF_ERROR(WriteBack(/*only_cut=*/true));
  return WriteBack(/*only_cut=*/false);
}

// The frozen values are the state at one position of the log, and enter the database together
// with that position. So the log need not be synced first: whatever power loss leaves of it either
// follows on from the database, or is ignored.
absl::Status Checkpointer::WriteBack(bool only_cut) {
  const absl::Time start = SteadyNow();
  StoreState::Cut cut = {.time = start};
  const RowCache::Frozen* frozen = nullptr;
  {
    const absl::MutexLock lock(&state_.mutex);
    const bool behind = state_.committed.position != position_ || state_.cache.has_dirty_values();
    if (!state_.pending_cut && (only_cut || !behind)) return absl::OkStatus();
    cut.cursor = state_.committed;
    cut = std::exchange(state_.pending_cut, std::nullopt).value_or(cut);
    frozen = &state_.cache.Freeze();
    state_.status.checkpointing = true;
  }
  KillPoint("checkpoint.frozen");
  absl::Status ingested;
  if (cut.cursor.position != position_ || !frozen->slots.empty()) {
    ingested = Prefixed(
        "checkpoint of " + state_.options.directory,
        state_.environment.reserve().Observe(state_.database->Ingest(*frozen, cut.cursor)));
    if (!absl::IsResourceExhausted(ingested))
      state_.checkpoint_trouble.Note(ingested).IgnoreError();
    if (ingested.ok()) {
      position_ = cut.cursor.position;
      if (cut.path.empty()) state_.scans_need_cache = false;
      KillPoint("checkpoint.ingested");
      state_.log->Release(cut.cursor, cut.time);
      KillPoint("checkpoint.released");
    }
  }
  {
    const absl::MutexLock lock(&state_.mutex);
    state_.cache.Thaw(ingested.ok());
    ++state_.thaws;
    state_.status.checkpointing = false;
    if (ingested.ok()) ++state_.status.checkpoints;
    state_.status.checkpoint_time += SteadyNow() - start;
    state_.MirrorCache();
    // A cut that was made meanwhile lacks what this failed to write, and fails with it.
    if (!ingested.ok() && state_.pending_cut)
      cut = *std::exchange(state_.pending_cut, std::nullopt);
  }
  if (!cut.path.empty()) {
    last_cut_path_ = cut.path;
    last_cut_result_ = ingested.ok()
                           ? state_.environment.reserve().Observe(state_.database->Link(cut.path))
                           : ingested;
    KillPoint("snapshot.linked");
    const absl::MutexLock lock(&state_.mutex);
    state_.cutting = state_.pending_cut.has_value();
  }
  return ingested;
}

absl::Status Checkpointer::Cut(std::string path) {
  const absl::MutexLock lock(&state_.mutex);
  if (state_.pending_cut)
    return absl::UnavailableError("an earlier snapshot has yet to be written");
  state_.pending_cut = {std::move(path), state_.committed, SteadyNow()};
  state_.cutting = true;
  state_.cache.Seal();
  return absl::OkStatus();
}

void Checkpointer::SettleCut() {
  state_.mutex.Lock();
  const bool unsettled = state_.cutting;
  state_.mutex.Unlock();
  if (!unsettled) return;  // Does not wait for a checkpoint that is under way.
  const absl::MutexLock lock(&mutex_);
  WriteBack(/*only_cut=*/true).IgnoreError();  // FinishCut reports the error.
}

absl::Status Checkpointer::FinishCut(const std::string& path) {
  SettleCut();
  const absl::MutexLock lock(&mutex_);
  if (last_cut_path_ == path) return last_cut_result_;
  return absl::UnavailableError("a shard has restarted since the snapshot was cut");
}

void Checkpointer::WithoutCheckpoints(absl::FunctionRef<void(uint64_t)> work) {
  const absl::MutexLock lock(&mutex_);
  state_.mutex.Lock();
  const uint64_t committed = state_.committed.position;
  state_.mutex.Unlock();
  work(committed);
}

absl::Status Checkpointer::ReadLogAfter(uint64_t position, uint64_t epoch, uint64_t last,
                                        absl::FunctionRef<absl::Status(const Buffer&)> visit) {
  const absl::MutexLock lock(&mutex_);
  return state_.log->ReadAfter(position, epoch, last, visit);
}

absl::Status Checkpointer::LinkDatabase(const std::string& path) {
  const absl::MutexLock lock(&mutex_);
  return state_.environment.reserve().Spend([&] { return state_.database->Link(path); });
}

double Checkpointer::pressure() const {
  return std::max(state_.cache_pressure.load(), static_cast<double>(state_.log->live_bytes()) /
                                                    static_cast<double>(state_.log->limit()));
}

}  // namespace rowbank::storage
