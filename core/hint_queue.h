// A queue for optional background work, such as prefetching, which is dropped if it falls behind.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/thread_pool.h"

namespace rowbank {

// Runs tasks in the order given, on threads that it starts when they are needed. Adding one never
// waits: when the queued tasks hold too many bytes, the oldest are dropped. Thread-safe.
class HintQueue {
 public:
  // A task should end early once its argument is set.
  using Task = std::function<void(const std::atomic<bool>& stop)>;

  // Each task is charged this much in addition to its own bytes.
  static constexpr size_t kTaskOverhead = 256;

  HintQueue(int threads, size_t max_bytes)
      : threads_(threads), max_bytes_(max_bytes), pool_(threads) {}
  // Drops the queued tasks, and stops the running ones.
  ~HintQueue() { stop_ = true; }

  // `bytes` is the memory that the task holds. The newest task is kept, however large.
  void Add(size_t bytes, Task task);

 private:
  struct Waiting {
    size_t bytes;
    Task task;
  };

  Task TakeOldest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns an empty task if none is queued, and the calling thread then stops counting as working.
  Task Next();

  const int threads_;
  const size_t max_bytes_;
  std::atomic<bool> stop_ = false;
  absl::Mutex mutex_;
  std::deque<Waiting> queue_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int working_ ABSL_GUARDED_BY(mutex_) = 0;
  ThreadPool pool_;  // Last, so that its threads end first.
};

}  // namespace rowbank
