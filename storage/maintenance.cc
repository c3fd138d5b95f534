#include "storage/maintenance.h"

#include <utility>

#include "absl/time/clock.h"
#include "core/log.h"

namespace rowbank::storage {
namespace {

// Stores fill at the same pace, so a threshold for each would checkpoint them all at once.
// Checkpointing the fullest whenever their mean passes one spreads them evenly over time, and then
// each is at twice the mean when its turn comes.
constexpr double kMeanPressure = 0.38;
constexpr double kMaxPressure = 0.78;

bool IsOverdue(Store& store) { return absl::Now() - store.log().at_risk_since() >= kSyncInterval; }

// A sync of a busy log writes every version of its rows, and all that earlier checkpoints have
// freed. A checkpoint makes the same writes durable with a fraction of the bytes.
bool IsBusy(const Store& store) { return store.pressure() >= 0.25; }

}  // namespace

Maintenance::Maintenance(Environment& environment, std::vector<Store*> stores)
    : environment_(environment),
      stores_(std::move(stores)),
      busy_until_(stores_.size(), absl::InfinitePast()) {
  // More than there are cores for: a checkpoint mostly waits, and a disk needs several writes at
  // once.
  for (int i = 0; i < 3 + Environment::BackgroundThreads(); ++i) {
    threads_.emplace_back([this] { RunCheckpoints(); });
  }
  threads_.emplace_back([this] { RunSyncs(); });
  threads_.emplace_back([this] { RunReclaims(); });
  threads_.emplace_back([this] { RunPreloads(); });
}

Maintenance::~Maintenance() {
  stop_.Notify();
  for (Store* const store : stores_) store->database().CancelReclaim();
  for (std::thread& thread : threads_) thread.join();
}

int Maintenance::PickStore() {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = absl::Now();
  int picked = -1;
  double highest = 0;
  double total = 0;
  for (size_t i = 0; i < stores_.size(); ++i) {
    if (busy_until_[i] > now) continue;
    const double pressure = stores_[i]->pressure();
    total += pressure;
    const bool due =
        stores_[i]->has_pending_drop() || (IsBusy(*stores_[i]) && IsOverdue(*stores_[i]));
    const double urgency = due ? 1 + pressure : pressure;
    if (urgency > highest) {
      highest = urgency;
      picked = static_cast<int>(i);
    }
  }
  // A store on its own has no other to take turns with.
  const bool its_turn =
      stores_.size() > 1 && total > kMeanPressure * static_cast<double>(stores_.size());
  if (picked < 0 || (highest < kMaxPressure && !its_turn)) return -1;
  busy_until_[picked] = absl::InfiniteFuture();
  return picked;
}

void Maintenance::RunCheckpoints() {
  Environment::EnterBackground("checkpoint");
  absl::Duration pause = absl::ZeroDuration();
  while (!stop_.WaitForNotificationWithTimeout(pause)) {
    const int picked = PickStore();
    pause = picked < 0 ? absl::Milliseconds(20) : absl::ZeroDuration();
    if (picked < 0) continue;
    const absl::Status written = stores_[picked]->CheckpointAndTidy();
    if (!written.ok()) LogWarning("%s", written.message());
    const absl::MutexLock lock(&mutex_);
    busy_until_[picked] = written.ok() ? absl::InfinitePast() : absl::Now() + absl::Seconds(5);
  }
}

void Maintenance::RunSyncs() {
  while (!stop_.WaitForNotificationWithTimeout(absl::Milliseconds(200))) {
    environment_.reserve().Refresh();
    for (Store* const store : stores_) {
      if (stop_.HasBeenNotified()) return;
      if (!store->failure().ok() || !IsOverdue(*store)) continue;
      // If its checkpoint is long in coming, as on a full disk, a busy log is synced after all.
      if (IsBusy(*store) && absl::Now() - store->log().at_risk_since() < 3 * kSyncInterval)
        continue;
      if (const absl::Status synced = store->log().Sync(); !synced.ok()) {
        LogWarning("%s", synced.message());
      }
    }
  }
}

void Maintenance::RunPreloads() {
  Environment::EnterBackground("preload");
  std::vector<Store*> waiting = stores_;
  do {
    std::erase_if(waiting, [this](Store* store) { return store->Preload(stop_); });
  } while (!waiting.empty() && !stop_.WaitForNotificationWithTimeout(absl::Seconds(1)));
}

void Maintenance::RunReclaims() {
  absl::Duration pause = absl::ZeroDuration();
  while (!stop_.WaitForNotificationWithTimeout(pause)) {
    pause = absl::Milliseconds(500);
    for (Store* const store : stores_) {
      if (!store->database().WantsReclaim()) continue;
      const absl::Status reclaimed = store->database().Reclaim();
      if (stop_.HasBeenNotified()) return;
      if (reclaimed.ok()) continue;
      LogWarning("cannot free the space of dropped tables and expired rows in %s: %s",
                 store->directory(), reclaimed.message());
      pause = absl::Seconds(5);
    }
  }
}

}  // namespace rowbank::storage
