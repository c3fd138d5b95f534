#include "core/clock.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

namespace rowbank {
namespace {

// Ends the waits of AwaitFor, on one thread that lasts as long as the process.
class WaitTimer {
 public:
  struct Wait {
    absl::Mutex& mutex;
    absl::Time deadline;
    bool expired = false;  // Written with both `mutex` and the timer's own held.
  };

  static WaitTimer& Get() {
    static auto* const timer = new WaitTimer;
    return *timer;
  }

  std::list<Wait>::iterator Add(absl::Mutex& mutex, absl::Time deadline) {
    const std::lock_guard lock(mutex_);
    if (deadline < next_) changed_.notify_one();
    return waits_.insert(waits_.end(), {mutex, deadline});
  }

  void Remove(std::list<Wait>::iterator wait) {
    const std::lock_guard lock(mutex_);
    waits_.erase(wait);
  }

 private:
  WaitTimer() {
    std::thread([this] { Run(); }).detach();
  }

  [[noreturn]] void Run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      const absl::Time now = SteadyNow();
      next_ = now + absl::Hours(1);
      for (Wait& wait : waits_) {
        if (wait.expired) continue;
        // A mutex that is held for long must not delay the other waits.
        if (wait.deadline <= now && wait.mutex.TryLock()) {
          wait.expired = true;
          wait.mutex.Unlock();
        } else {
          next_ = std::min(next_, std::max(wait.deadline, now + absl::Milliseconds(1)));
        }
      }
      changed_.wait_for(lock, absl::ToChronoNanoseconds(next_ - now));
    }
  }

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  std::list<Wait> waits_;
  absl::Time next_ = absl::InfiniteFuture();
};

}  // namespace

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

bool AwaitFor(absl::Mutex& mutex, const absl::Condition& condition, absl::Duration timeout) {
  if (condition.Eval()) return true;
  if (timeout <= absl::ZeroDuration()) return false;
  const auto wait = WaitTimer::Get().Add(mutex, SteadyNow() + timeout);
  const auto ended = [&] { return wait->expired || condition.Eval(); };
  mutex.Await(absl::Condition(&ended));
  WaitTimer::Get().Remove(wait);
  return condition.Eval();
}

}  // namespace rowbank
