#include "server/rpc/budget.h"

#include <algorithm>
#include <vector>

#include "absl/synchronization/notification.h"

namespace rowbank::server {

Budget::Lease& Budget::Lease::operator=(Lease&& other) noexcept {
  ShrinkTo(0);
  budget_ = other.budget_;
  bytes_ = std::exchange(other.bytes_, 0);
  return *this;
}

void Budget::Lease::ShrinkTo(size_t bytes) {
  if (bytes < bytes_) budget_->Release(std::exchange(bytes_, bytes) - bytes);
}

void Budget::Acquire(size_t bytes, std::function<void(Lease)> granted) {
  bytes = std::min(bytes, capacity_);
  {
    const absl::MutexLock lock(&mutex_);
    if (!waiters_.empty() || bytes > free_) {
      waiters_.push_back({bytes, std::move(granted)});
      return;
    }
    free_ -= bytes;
  }
  granted(Lease(this, bytes));
}

Budget::Lease Budget::Acquire(size_t bytes) {
  Lease lease;
  absl::Notification granted;
  Acquire(bytes, [&](Lease given) {
    lease = std::move(given);
    granted.Notify();
  });
  granted.WaitForNotification();
  return lease;
}

std::optional<Budget::Lease> Budget::TryAcquire(size_t bytes) {
  bytes = std::min(bytes, capacity_);
  const absl::MutexLock lock(&mutex_);
  if (!waiters_.empty() || bytes > free_) return std::nullopt;
  free_ -= bytes;
  return Lease(this, bytes);
}

bool Budget::HasWaiters() {
  const absl::MutexLock lock(&mutex_);
  return !waiters_.empty();
}

void Budget::Release(size_t bytes) {
  std::vector<Waiter> admitted;
  {
    const absl::MutexLock lock(&mutex_);
    free_ += bytes;
    for (; !waiters_.empty() && waiters_.front().bytes <= free_; waiters_.pop_front()) {
      free_ -= waiters_.front().bytes;
      admitted.push_back(std::move(waiters_.front()));
    }
  }
  for (const Waiter& waiter : admitted) waiter.granted(Lease(this, waiter.bytes));
}

}  // namespace rowbank::server
