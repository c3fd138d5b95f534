// One task at a time on another thread, while the caller prepares the next.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <thread>
#include <utility>

#include "absl/status/status.h"

namespace rowbank::client {

// For the thread that makes it. The destructor interrupts the task, and waits for it.
class Background {
 public:
  // `interrupted`, which may be empty, is asked only on this thread.
  explicit Background(std::function<bool()> interrupted) : interrupted_(std::move(interrupted)) {}
  ~Background() { Abandon(); }

  // For either thread to ask.
  std::function<bool()> Interrupted();

  // Waits for the last task and, unless that has failed, starts this one.
  absl::Status Start(std::function<absl::Status()> task);
  // The result of the last task.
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
