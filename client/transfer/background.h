// Runs one task at a time on another thread, while the caller prepares the next.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <thread>
#include <utility>

#include "absl/status/status.h"

namespace rowbank::client {

// Only the thread that creates it may call its methods. The destructor interrupts the task, and
// waits for it.
class BackgroundTask {
 public:
  // `interrupted` may be empty. It is called only on the creator's thread.
  explicit BackgroundTask(std::function<bool()> interrupted)
      : interrupted_(std::move(interrupted)) {}
  ~BackgroundTask() { Abandon(); }

  // Returns a function that tells either thread whether the work has been interrupted.
  std::function<bool()> Interrupted();

  // Waits for the last task and, unless that has failed, starts this one.
  absl::Status Start(std::function<absl::Status()> task);
  // Waits for the last task, and returns its result.
  absl::Status Wait();
  // Interrupts the task for good, and waits for it.
  void Abandon();

 private:
  bool Poll();

  const std::function<bool()> interrupted_;
  const std::thread::id owner_ = std::this_thread::get_id();
  std::atomic<bool> stop_ = false;
  std::future<absl::Status> task_;
};

}  // namespace rowbank::client
