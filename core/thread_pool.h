#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace rowbank {

// Returns the number of cores that this process may run on.
int UsableCores();

// Runs tasks in the order given, on threads that it starts only when they are needed. Thread-safe.
class ThreadPool {
 public:
  explicit ThreadPool(int max_threads) : max_threads_(max_threads) {}
  // Runs the remaining tasks first. A task must not destroy its own pool.
  ~ThreadPool();

  void Schedule(std::function<void()> task);

  // Calls `work` for each of [0, count), on the pool and on this thread, and waits for all. If the
  // pool is busy, this thread does all of the work.
  void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> work);

 private:
  void Work();

  const size_t max_threads_;
  absl::Mutex mutex_;
  absl::CondVar wake_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace rowbank
