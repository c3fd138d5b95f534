#include "server/node/open_snapshots.h"

#include <algorithm>

#include "core/clock.h"
#include "core/status.h"

namespace rowbank::server {
namespace {

constexpr int kLeastRoom = 32;
constexpr absl::Duration kMaxIdle = absl::Seconds(3);

}  // namespace

OpenSnapshots::OpenSnapshots(int shards) : most_open_(std::max(2 * shards, kLeastRoom)) {
  closer_.Start(kMaxIdle, [this] {
    const absl::Time since = SteadyNow() - kMaxIdle;
    const absl::MutexLock lock(&mutex_);
    std::erase_if(entries_, [since](const Entry& entry) { return entry.used < since; });
  });
}

absl::StatusOr<std::shared_ptr<ShardSnapshot>> OpenSnapshots::Get(const storage::Store& store,
                                                                  const v1::SnapshotEntry& listed) {
  const uint64_t id = listed.info().id();
  {
    const absl::MutexLock lock(&mutex_);
    for (Entry& entry : entries_) {
      if (entry.store != store.instance() || entry.id != id) continue;
      entry.used = SteadyNow();
      return entry.snapshot;
    }
  }
  RB_ASSIGN_OR_RETURN(std::shared_ptr<ShardSnapshot> snapshot, ShardSnapshot::Open(store, listed));
  const absl::MutexLock lock(&mutex_);
  if (entries_.size() == most_open_) {
    entries_.erase(std::ranges::min_element(entries_, {}, &Entry::used));
  }
  entries_.push_back({store.instance(), id, snapshot, SteadyNow()});
  return snapshot;
}

void OpenSnapshots::Close(uint64_t id) {
  const absl::MutexLock lock(&mutex_);
  std::erase_if(entries_, [id](const Entry& entry) { return entry.id == id; });
}

}  // namespace rowbank::server
