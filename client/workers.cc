#include "client/workers.h"

#include <algorithm>

#include "core/thread_pool.h"

namespace rowbank::client {
namespace {

// About 200 microseconds of copying, against the tens that it takes to wake a thread.
constexpr size_t kFloatsWorthAThread = size_t{512} << 10;
// These loops wait on memory, so more threads would only take cores from the trainer.
constexpr int kMostThreads = 4;

}  // namespace

void ShareItems(size_t count, size_t floats, absl::FunctionRef<void(size_t)> work) {
  if (count < 2 || floats < kFloatsWorthAThread) {
    for (size_t i = 0; i < count; ++i) work(i);
    return;
  }
  // Never destroyed: in a forked child, which makes no calls, its threads are not there to join.
  static auto* const pool = new ThreadPool(std::min(UsableCores(), kMostThreads) - 1);
  pool->ParallelFor(count, work);
}

}  // namespace rowbank::client
