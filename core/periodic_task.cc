#include "core/periodic_task.h"

#include <utility>

namespace rowbank {

void PeriodicTask::Start(absl::Duration period, std::function<void()> work) {
  StartPaced(period, [period, work = std::move(work)] {
    work();
    return period;
  });
}

void PeriodicTask::StartPaced(absl::Duration first_pause, std::function<absl::Duration()> work) {
  thread_ = std::thread([this, first_pause, work = std::move(work)] {
    for (absl::Duration pause = first_pause; Pause(pause);) pause = work();
  });
}

void PeriodicTask::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stopped_.notify_all();
  if (thread_.joinable()) thread_.join();
}

bool PeriodicTask::stopping() const {
  const std::lock_guard lock(mutex_);
  return stopping_;
}

bool PeriodicTask::Pause(absl::Duration length) {
  std::unique_lock lock(mutex_);
  return !stopped_.wait_for(lock, absl::ToChronoNanoseconds(length), [this] { return stopping_; });
}

}  // namespace rowbank
