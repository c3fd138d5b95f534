// The memory that this server shares with clients on its host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/periodic_task.h"
#include "net/shared_region.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::server {

// Keeps a region for each client that has asked, within a budget, and frees it once that client has
// let go of it or died. Thread-safe.
class SharedRegions {
 public:
  // A slot, whose region stays mapped for as long as this lives.
  struct Slot {
    std::shared_ptr<const net::SharedRegion> region = {};
    std::span<char> bytes = {};
  };

  explicit SharedRegions(size_t budget);

  // Sends a new region to the socket, and returns its id.
  absl::StatusOr<uint64_t> Add(uint64_t socket_name);
  // Returns Unavailable for an unknown region, so that the client goes on without it.
  absl::StatusOr<Slot> Find(const v1::SharedSlot& slot) const;

  size_t bytes() const;

 private:
  void FreeAbandoned() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t most_regions_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const net::SharedRegion>> regions_
      ABSL_GUARDED_BY(mutex_);
  PeriodicTask sweeper_;
};

}  // namespace rowbank::server
