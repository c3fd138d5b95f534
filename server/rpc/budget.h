#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace rowbank::server {

// Lends out a fixed number of bytes, first come first served. Thread-safe. It must outlive its
// leases.
class Budget {
 public:
  // Gives its bytes back when it is destroyed.
  class Lease {
   public:
    Lease() = default;
    Lease(Lease&& other) noexcept
        : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    Lease& operator=(Lease&& other) noexcept;
    ~Lease() { ShrinkTo(0); }

    // Does nothing if the lease is that small already.
    void ShrinkTo(size_t bytes);

    size_t bytes() const { return bytes_; }
    // Whether it has bytes of a budget that somebody is waiting for.
    bool is_awaited() const { return bytes_ > 0 && budget_->HasWaiters(); }

   private:
    friend class Budget;
    Lease(Budget* budget, size_t bytes) : budget_(budget), bytes_(bytes) {}

    Budget* budget_ = nullptr;
    size_t bytes_ = 0;
  };

  explicit Budget(size_t bytes) : capacity_(bytes), free_(bytes) {}

  // Calls `granted` now, or later from the thread that frees the bytes, so it must not block.
  // Asking for more than the whole budget gets the whole budget.
  void Acquire(size_t bytes, std::function<void(Lease)> granted);
  // Blocks until the bytes are free.
  Lease Acquire(size_t bytes);
  // Returns nullopt unless the bytes are free now.
  std::optional<Lease> TryAcquire(size_t bytes);

 private:
  struct Waiter {
    size_t bytes;
    std::function<void(Lease)> granted;
  };

  bool HasWaiters();
  void Release(size_t bytes);

  const size_t capacity_;
  absl::Mutex mutex_;
  size_t free_ ABSL_GUARDED_BY(mutex_);
  std::deque<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
