// Fills a store's cache from its database ahead of use. Any thread may call these functions. They
// hold no lock while they read the disk, so reads and writes go on.
#pragma once

#include <atomic>
#include <span>

#include "absl/synchronization/notification.h"
#include "storage/store.h"

namespace rowbank::storage {

// Caches the values of `keys`, reading `at_once` at a time. It ends early once `stop` is set.
absl::Status PrefetchKeys(Store& store, std::span<const Key> keys, size_t at_once,
                          const std::atomic<bool>& stop);

// Reads the whole database into the cache, if it fits. Returns false if a concurrent change got in
// the way and another try may succeed.
bool Preload(Store& store, const absl::Notification& stop);

}  // namespace rowbank::storage
