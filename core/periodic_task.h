#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "absl/time/time.h"

namespace rowbank {

// Runs a function again and again on a thread of its own. The pauses between runs are measured on
// a steady clock, so a change of the time of day neither delays nor hurries them.
//
// Declare it after the members that the function uses, so that it stops before they are destroyed.
// Only the owner may call Start and Stop, and never from the function itself.
class PeriodicTask {
 public:
  ~PeriodicTask() { Stop(); }

  // Waits for `period` before each run of `work`. A task can be started only once.
  void Start(absl::Duration period, std::function<void()> work);
  // Waits for `first_pause` before the first run. Each run returns the pause before the next.
  void StartPaced(absl::Duration first_pause, std::function<absl::Duration()> work);

  // Waits for a run that is under way, and starts no more. It may be called more than once.
  void Stop();
  // Tells a long run that Stop is waiting for it. Any thread may call it.
  bool stopping() const;

 private:
  // Returns false as soon as the task is stopped.
  bool Pause(absl::Duration length);

  // Abseil's timed waits follow the time of day, and those of the standard library do not.
  mutable std::mutex mutex_;
  std::condition_variable stopped_;
  bool stopping_ = false;  // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace rowbank
