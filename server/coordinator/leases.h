#pragma once

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/clock.h"

namespace rowbank::server {

// Tells until when the client of each staged or temporary table, or of each temporary snapshot, is
// taken to be alive. Leases are kept in memory only, on a clock that stands still while the machine
// is suspended, as their holders do. Thread-safe.
class Leases {
 public:
  void Grant(uint64_t key, absl::Duration length) {
    const absl::MutexLock lock(&mutex_);
    leases_[key] = {length, SteadyNow() + length};
  }

  void Renew(uint64_t key) {
    const absl::MutexLock lock(&mutex_);
    const auto found = leases_.find(key);
    if (found != leases_.end()) found->second.end = SteadyNow() + found->second.length;
  }

  // Forgets the leases that have run out.
  void Expire() {
    const absl::MutexLock lock(&mutex_);
    absl::erase_if(leases_,
                   [now = SteadyNow()](const auto& pair) { return pair.second.end < now; });
  }

  bool Has(uint64_t key) const {
    const absl::MutexLock lock(&mutex_);
    return leases_.contains(key);
  }

 private:
  struct Lease {
    absl::Duration length;
    absl::Time end;
  };

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Lease> leases_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
