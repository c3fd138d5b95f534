#include "core/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "absl/synchronization/blocking_counter.h"
#include "core/cgroup.h"

namespace rowbank {

int UsableCores() {
  static const std::optional<double> quota = ReadCgroupLimits().cores;
  cpu_set_t allowed;
  const double cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, static_cast<int>(std::ceil(std::min(cores, quota.value_or(cores)))));
}

ThreadPool::~ThreadPool() {
  std::vector<std::thread> threads;
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
    wake_.SignalAll();
    threads.swap(threads_);
  }
  for (std::thread& thread : threads) thread.join();
}

void ThreadPool::Schedule(std::function<void()> task) {
  const absl::MutexLock lock(&mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() > idle_ && threads_.size() < max_threads_ && !stopping_) {
    threads_.emplace_back([this] { Work(); });
  }
  wake_.Signal();
}

void ThreadPool::ParallelFor(size_t count, absl::FunctionRef<void(size_t)> work) {
  // A task that starts late finds no index left, and so never touches `work`.
  struct Shared {
    explicit Shared(size_t count) : left(static_cast<int>(count)) {}
    std::atomic<size_t> next = 0;
    absl::BlockingCounter left;
  };
  const auto shared = std::make_shared<Shared>(count);
  const auto drain = [shared, count, work] {
    for (size_t i = shared->next++; i < count; i = shared->next++) {
      work(i);
      shared->left.DecrementCount();
    }
  };
  for (size_t i = 1; i < std::min(count, max_threads_ + 1); ++i) Schedule(drain);
  drain();
  shared->left.Wait();
}

void ThreadPool::Work() {
  mutex_.Lock();
  while (!tasks_.empty() || !stopping_) {
    if (tasks_.empty()) {
      ++idle_;
      wake_.Wait(&mutex_);
      --idle_;
      continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    mutex_.Unlock();
    task();
    task = nullptr;
    mutex_.Lock();
  }
  mutex_.Unlock();
}

}  // namespace rowbank
