// A connection's copy of one sparse variable's pattern.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace rowbank::client {

struct KnownPattern;

// Until it has the whole pattern, each call fetches the part that it needs. Thread-safe.
class PatternCache {
 public:
  // Null until Set.
  std::shared_ptr<const KnownPattern> Get() const {
    const absl::MutexLock lock(&mutex_);
    return known_;
  }
  void Set(std::shared_ptr<const KnownPattern> known) {
    const absl::MutexLock lock(&mutex_);
    known_ = std::move(known);
  }

  // Adds to what such fetches have cost, counted in entries, and returns the sum.
  int64_t Spend(int64_t cost) { return spent_ += cost; }

 private:
  mutable absl::Mutex mutex_;
  std::shared_ptr<const KnownPattern> known_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int64_t> spent_ = 0;
};

}  // namespace rowbank::client
