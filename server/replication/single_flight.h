#pragma once

#include <atomic>
#include <functional>
#include <utility>

#include "core/thread_pool.h"

namespace rowbank::server {

// Schedules work, unless the work that it last scheduled has yet to end. It must outlive that work.
class SingleFlight {
 public:
  void Run(ThreadPool& pool, std::function<void()> work) {
    if (busy_.exchange(true)) return;
    pool.Schedule([this, work = std::move(work)] {
      work();
      busy_ = false;
    });
  }

 private:
  std::atomic<bool> busy_ = false;
};

}  // namespace rowbank::server
