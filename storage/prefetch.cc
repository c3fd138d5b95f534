// Store::Prefetch: filling the cache without holding up reads and writes.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/status.h"
#include "storage/store.h"

namespace rowbank::storage {
namespace {

// After so many checkpoints in the way, the values are left for the lookup to read.
constexpr int kAttempts = 3;

}  // namespace

// A key that is not cached has its latest value in the database. If it is written while that is
// being read, the new value is in the cache, where Fill leaves it, until a checkpoint has ended and
// lets it be evicted. So what was read is safe to fill in unless one has.
absl::Status Store::Prefetch(std::span<const Key> keys, size_t at_once,
                             const std::atomic<bool>& stop) {
  std::vector<uint32_t> misses;
  std::vector<std::pair<size_t, std::optional<std::string>>> found;
  // Returns whether it is done with these keys.
  const auto attempt = [&](std::span<const Key> some) -> absl::StatusOr<bool> {
    misses.clear();
    found.clear();
    mutex_.Lock();
    // This also keeps the values that are there already from being evicted soon.
    cache_.Read(
        some, 0, [](size_t, std::optional<std::string_view>) {}, misses);
    const uint64_t thaws = thaws_;
    mutex_.Unlock();
    if (misses.empty()) return true;
    RB_RETURN_IF_ERROR(database_->Read(
        some, misses,
        [&](size_t i, std::optional<std::string_view> value) { found.emplace_back(i, value); }));
    const absl::MutexLock lock(&mutex_);
    if (thaws_ != thaws) return false;
    for (const auto& [i, value] : found) cache_.Fill(some[i], value);
    return true;
  };

  for (size_t start = 0; start < keys.size() && !stop; start += at_once) {
    bool done = false;
    for (int attempts = 0; !done && attempts < kAttempts; ++attempts) {
      RB_ASSIGN_OR_RETURN(done,
                          attempt(keys.subspan(start, std::min(at_once, keys.size() - start))));
    }
  }
  return absl::OkStatus();
}

}  // namespace rowbank::storage
