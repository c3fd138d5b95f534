#include "storage/prefetch.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/status.h"
#include "storage/store_state.h"

namespace rowbank::storage {
namespace {

// After so many checkpoints in the way, the values are left for the lookup to read.
constexpr int kPrefetchAttempts = 3;
// Files this many times the size of the cache are unlikely to hold so few values that they fit.
constexpr uint64_t kMostFilesOverCache = 3;

}  // namespace

// A key that is not cached has its latest value in the database. If it is written while that is
// being read, the new value is in the cache, where Fill leaves it, until a checkpoint has ended and
// lets it be evicted. So what was read is safe to fill in unless one has.
absl::Status PrefetchKeys(Store& store, std::span<const Key> keys, size_t at_once,
                          const std::atomic<bool>& stop) {
  StoreState& state = store.state();
  std::vector<uint32_t> misses;
  std::vector<std::pair<size_t, std::optional<std::string>>> found;
  // Returns whether it is done with these keys.
  const auto attempt = [&](std::span<const Key> some) -> absl::StatusOr<bool> {
    misses.clear();
    found.clear();
    state.mutex.Lock();
    // This also keeps the values that are there already from being evicted soon.
    state.cache.Read(
        some, 0, [](size_t, std::optional<std::string_view>) {}, misses);
    const uint64_t thaws = state.thaws;
    state.mutex.Unlock();
    if (misses.empty()) return true;
    RB_RETURN_IF_ERROR(state.database->Read(
        some, misses,
        [&](size_t i, std::optional<std::string_view> value) { found.emplace_back(i, value); }));
    const absl::MutexLock lock(&state.mutex);
    if (state.thaws != thaws) return false;
    for (const auto& [i, value] : found) state.cache.Fill(some[i], value);
    return true;
  };

  for (size_t start = 0; start < keys.size() && !stop; start += at_once) {
    bool done = false;
    for (int attempts = 0; !done && attempts < kPrefetchAttempts; ++attempts) {
      RB_ASSIGN_OR_RETURN(done,
                          attempt(keys.subspan(start, std::min(at_once, keys.size() - start))));
    }
  }
  return absl::OkStatus();
}

// The scan sees the database as it was at its start. Whatever has been written since is in the
// cache, where Fill leaves it, for as long as nothing is evicted or dropped.
bool Preload(Store& store, const absl::Notification& stop) {
  StoreState& state = store.state();
  if (state.database->LiveBytes() > kMostFilesOverCache * state.cache_capacity) return true;
  uint64_t layout_version = 0;
  {
    const absl::MutexLock lock(&state.mutex);
    if (state.cache.is_complete()) return true;
    if (state.pending_drop) return false;
    layout_version = state.cache.layout_version();
  }
  bool whole = true;
  const absl::Status scanned = state.database->ScanAll([&](const Key& key, std::string_view value) {
    const absl::MutexLock lock(&state.mutex);
    whole = !stop.HasBeenNotified() && state.cache.layout_version() == layout_version &&
            state.cache.Fill(key, value);
    return whole;
  });
  const absl::MutexLock lock(&state.mutex);
  if (state.cache.layout_version() != layout_version) return state.cache.has_evicted();
  if (scanned.ok() && whole) state.cache.NoteComplete();
  return true;
}

}  // namespace rowbank::storage
