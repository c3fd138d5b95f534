#include "storage/maintenance.h"

#include <algorithm>

#include "core/clock.h"
#include "core/status.h"
#include "storage/prefetch.h"
#include "storage/store_state.h"

namespace rowbank::storage {
namespace {

// Stores fill at the same pace, so a threshold for each would checkpoint them all at once.
// Checkpointing the fullest whenever their mean passes one spreads them evenly over time, and then
// each is at twice the mean when its turn comes.
constexpr double kMeanPressure = 0.38;
constexpr double kMaxPressure = 0.78;

// With --no-sync, a record is made durable after this long, by a sync or a checkpoint. That bounds
// what a loss of power can take.
constexpr absl::Duration kSyncInterval = absl::Seconds(10);
// A client asks for the sync of its steps sooner than this, unless it has died.
constexpr absl::Duration kSyncLaterInterval = absl::Seconds(1);

bool IsOverdue(Store& store) { return SteadyNow() - store.at_risk_since() >= kSyncInterval; }

// A late sync of a busy log writes every version of its rows, and all that earlier checkpoints have
// freed. A checkpoint makes the same writes durable with a fraction of the bytes.
bool IsBusy(Store& store) { return store.checkpointer().pressure() >= 0.25; }

}  // namespace

Maintenance::Maintenance(Environment& environment, const std::vector<Store*>& stores,
                         absl::Duration idle_after)
    : environment_(environment), idle_after_(idle_after) {
  for (Store* const store : stores) Add(*store);
  const auto start = [this](absl::Duration (Maintenance::*round)()) {
    tasks_.emplace_back().StartPaced(absl::ZeroDuration(),
                                     [this, round] { return (this->*round)(); });
  };
  // There are more of these than cores, because a checkpoint mostly waits, and a disk needs several
  // writes at once.
  for (int i = 0; i < 3 + Environment::BackgroundThreads(); ++i) start(&Maintenance::CheckpointOne);
  tasks_.emplace_back().Start(absl::Milliseconds(200), [this] { SyncLogs(); });
  tasks_.emplace_back().Start(absl::Milliseconds(200), [this] { FitLogsToDisk(); });
  tasks_.emplace_back().Start(absl::Seconds(1), [this] { Repair(); });
  start(&Maintenance::ReclaimSpace);
  start(&Maintenance::PreloadCaches);
}

Maintenance::~Maintenance() {
  ForEach([](Entry& entry) {
    entry.removed.Notify();
    entry.store->state().database->CancelReclaim();
  });
  for (PeriodicTask& task : tasks_) task.Stop();
}

void Maintenance::Add(Store& store) {
  const auto entry = std::make_shared<Entry>(store, idle_after_);
  // A new database has nothing to read yet. A later preload would read back what has been written
  // meanwhile, and its scan would keep the files that a compaction replaces.
  if (store.state().database->opened_at().position == 0) {
    entry->preloaded = Preload(store, entry->removed);
  }
  {
    const absl::MutexLock lock(&mutex_);
    entries_.push_back(entry);
  }
  CapLogs();  // A small disk could be full before the next round of FitLogsToDisk.
}

void Maintenance::Remove(Store& store) {
  std::shared_ptr<Entry> entry;
  {
    const absl::MutexLock lock(&mutex_);
    const auto found = std::ranges::find(entries_, &store, &Entry::store);
    entry = *found;
    entries_.erase(found);
    entry->removed.Notify();
  }
  store.state().database->CancelReclaim();
  const absl::MutexLock lock(&mutex_);
  mutex_.Await(absl::Condition(
      +[](Entry* gone) { return gone->users == 0; }, entry.get()));
}

void Maintenance::ForEach(absl::FunctionRef<void(Entry&)> work) {
  const absl::MutexLock lock(&mutex_);
  for (const std::shared_ptr<Entry>& entry : std::vector(entries_)) {
    if (entry->removed.HasBeenNotified()) continue;
    ++entry->users;
    mutex_.Unlock();
    work(*entry);
    mutex_.Lock();
    --entry->users;
  }
}

std::shared_ptr<Maintenance::Entry> Maintenance::PickStore() {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = SteadyNow();
  const bool full = !environment_.reserve().CheckRoom().ok();
  std::shared_ptr<Entry> picked;
  double highest = 0;
  double total = 0;
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (entry->busy_until > now || entry->removed.HasBeenNotified()) continue;
    Store& store = *entry->store;
    const double pressure = store.checkpointer().pressure();
    total += pressure;
    const bool frees_space = store.state().pending_drop || entry->frees_log;
    if (full && !frees_space) continue;
    const bool due = frees_space || (IsBusy(store) && IsOverdue(store));
    const double urgency = due ? 1 + pressure : pressure;
    if (urgency > highest) {
      highest = urgency;
      picked = entry;
    }
  }
  // A store on its own has no other to take turns with.
  const bool its_turn =
      entries_.size() > 1 && total > kMeanPressure * static_cast<double>(entries_.size());
  if (picked == nullptr || (highest < kMaxPressure && !its_turn)) return nullptr;
  picked->busy_until = absl::InfiniteFuture();
  ++picked->users;
  return picked;
}

absl::Duration Maintenance::CheckpointOne() {
  Environment::EnterBackground("checkpoint");
  const std::shared_ptr<Entry> picked = PickStore();
  if (picked == nullptr) return absl::Milliseconds(20);
  const absl::Status written = picked->discarder.CheckpointAndDiscard();
  picked->frees_log = false;
  const absl::MutexLock lock(&mutex_);
  picked->busy_until = written.ok() ? absl::InfinitePast() : SteadyNow() + absl::Seconds(2);
  --picked->users;
  return absl::ZeroDuration();
}

void Maintenance::SyncLogs() {
  ForEach([](Entry& entry) {
    Store& store = *entry.store;
    const absl::Duration at_risk = SteadyNow() - store.at_risk_since();
    // If its checkpoint is long in coming, as on a full disk, a busy log is synced after all.
    const absl::Duration most = store.state().syncs_later ? kSyncLaterInterval
                                : IsBusy(store)           ? 3 * kSyncInterval
                                                          : kSyncInterval;
    if (at_risk < most || !store.failure().ok()) return;
    store.Sync().IgnoreError();  // The store reports its own trouble.
  });
}

void Maintenance::CapLogs() {
  const uint64_t free_bytes = environment_.reserve().FreeBytes();
  const absl::MutexLock lock(&mutex_);
  uint64_t log_bytes = 0;
  for (const auto& entry : entries_) log_bytes += entry->store->state().log->file_bytes();
  const uint64_t cap = LogTrimmer::CapFor(free_bytes, log_bytes, entries_.size());
  for (const auto& entry : entries_) entry->store->state().log->SetCap(cap);
}

void Maintenance::FitLogsToDisk() {
  environment_.reserve().Refresh();
  CapLogs();
  ForEach([](Entry& entry) { entry.frees_log = entry.trimmer.Trim(); });
}

// A log stays failed for a whole round at least, so that the writer who met the failure sees it,
// and can hand the shard to another replica.
void Maintenance::Repair() {
  const bool full = !environment_.reserve().CheckRoom().ok();
  ForEach([full](Entry& entry) {
    Store& store = *entry.store;
    if (!full) store.state().database->Resume().IgnoreError();
    if (entry.failed && store.RepairLog().ok()) {
      entry.failed = false;
    } else {
      entry.failed = !store.failure().ok();
    }
  });
}

absl::Duration Maintenance::PreloadCaches() {
  Environment::EnterBackground("preload");
  ForEach([](Entry& entry) {
    if (!entry.preloaded) entry.preloaded = Preload(*entry.store, entry.removed);
  });
  return absl::Seconds(1);
}

absl::Duration Maintenance::ReclaimSpace() {
  absl::Duration pause = absl::Milliseconds(500);
  ForEach([&](Entry& entry) {
    Database& database = *entry.store->state().database;
    const auto reclaim = [&] { return database.Reclaim(); };
    absl::Status reclaimed;
    if (database.WantsReclaim()) {
      // A reclaim that does not fit is no reason to refuse writes that do.
      DiskReserve& reserve = environment_.reserve();
      reclaimed = reserve.CheckRoom().ok() ? reclaim() : reserve.Spend(reclaim);
    }
    if (entry.removed.HasBeenNotified()) return;
    if (reclaimed.ok()) return entry.reclaim_trouble.End();
    entry.reclaim_trouble
        .Note(Prefixed("cannot free the space of deleted rows in " + entry.store->directory(),
                       reclaimed))
        .IgnoreError();
    pause = absl::Seconds(5);
  });
  return pause;
}

}  // namespace rowbank::storage
