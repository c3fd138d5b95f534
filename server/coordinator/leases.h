#pragma once

#include <chrono>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace rowbank::server {

// Tells until when the client of each staged or temporary table, or of each temporary snapshot, is
// taken to be alive. Leases are kept in memory only. Thread-safe.
class Leases {
 public:
  void Grant(uint64_t key, absl::Duration length) {
    const absl::MutexLock lock(&mutex_);
    leases_[key] = {length, Now() + length};
  }

  void Renew(uint64_t key) {
    const absl::MutexLock lock(&mutex_);
    const auto found = leases_.find(key);
    if (found != leases_.end()) found->second.end = Now() + found->second.length;
  }

  // Forgets the leases that have run out.
  void Expire() {
    const absl::MutexLock lock(&mutex_);
    absl::erase_if(leases_, [now = Now()](const auto& pair) { return pair.second.end < now; });
  }

  bool Has(uint64_t key) const {
    const absl::MutexLock lock(&mutex_);
    return leases_.contains(key);
  }

 private:
  struct Lease {
    absl::Duration length;
    absl::Duration end;
  };

  // This clock stands still while the machine is suspended, as the holders of leases do.
  static absl::Duration Now() {
    return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
  }

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Lease> leases_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
