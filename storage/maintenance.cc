#include "storage/maintenance.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/log.h"
#include "storage/prefetch.h"
#include "storage/store_state.h"

namespace rowbank::storage {
namespace {

// Stores fill at the same pace, so a threshold for each would checkpoint them all at once.
// Checkpointing the fullest whenever their mean passes one spreads them evenly over time, and then
// each is at twice the mean when its turn comes.
constexpr double kMeanPressure = 0.38;
constexpr double kMaxPressure = 0.78;

// A record is made durable after this long, by a sync or a checkpoint. That bounds what a loss of
// power can take from a server without --sync.
constexpr absl::Duration kSyncInterval = absl::Seconds(10);

bool IsOverdue(Store& store) { return absl::Now() - store.at_risk_since() >= kSyncInterval; }

// A sync of a busy log writes every version of its rows, and all that earlier checkpoints have
// freed. A checkpoint makes the same writes durable with a fraction of the bytes.
bool IsBusy(Store& store) { return store.checkpointer().pressure() >= 0.25; }

}  // namespace

Maintenance::Maintenance(Environment& environment, const std::vector<Store*>& stores)
    : environment_(environment) {
  for (Store* const store : stores) Add(*store);
  const auto start = [this](absl::Duration (Maintenance::*round)()) {
    tasks_.emplace_back().StartPaced(absl::ZeroDuration(),
                                     [this, round] { return (this->*round)(); });
  };
  // There are more of these than cores, because a checkpoint mostly waits, and a disk needs several
  // writes at once.
  for (int i = 0; i < 3 + Environment::BackgroundThreads(); ++i) start(&Maintenance::CheckpointOne);
  tasks_.emplace_back().Start(absl::Milliseconds(200), [this] { SyncLogs(); });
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
  const auto entry = std::make_shared<Entry>(store);
  // A new database has nothing to read yet. A later preload would read back what has been written
  // meanwhile, and its scan would keep the files that a compaction replaces.
  if (store.state().database->opened_at().position == 0) {
    entry->preloaded = Preload(store, entry->removed);
  }
  const absl::MutexLock lock(&mutex_);
  entries_.push_back(entry);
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
  const absl::Time now = absl::Now();
  std::shared_ptr<Entry> picked;
  double highest = 0;
  double total = 0;
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (entry->busy_until > now || entry->removed.HasBeenNotified()) continue;
    Store& store = *entry->store;
    const double pressure = store.checkpointer().pressure();
    total += pressure;
    const bool due = store.state().pending_drop || (IsBusy(store) && IsOverdue(store));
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
  if (!written.ok()) LogWarning("%s", written.message());
  const absl::MutexLock lock(&mutex_);
  picked->busy_until = written.ok() ? absl::InfinitePast() : absl::Now() + absl::Seconds(5);
  --picked->users;
  return absl::ZeroDuration();
}

void Maintenance::SyncLogs() {
  environment_.reserve().Refresh();
  ForEach([](Entry& entry) {
    Store& store = *entry.store;
    if (!store.failure().ok() || !IsOverdue(store)) return;
    // If its checkpoint is long in coming, as on a full disk, a busy log is synced after all.
    if (IsBusy(store) && absl::Now() - store.at_risk_since() < 3 * kSyncInterval) return;
    if (const absl::Status synced = store.Sync(); !synced.ok()) LogWarning("%s", synced.message());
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
    if (!database.WantsReclaim()) return;
    const absl::Status reclaimed = database.Reclaim();
    if (reclaimed.ok() || entry.removed.HasBeenNotified()) return;
    LogWarning("cannot free the space of dropped tables and expired rows in %s: %s",
               entry.store->directory(), reclaimed.message());
    pause = absl::Seconds(5);
  });
  return pause;
}

}  // namespace rowbank::storage
