#include "client/batch/workers.h"

#include <unistd.h>

#include <algorithm>

#include "core/thread_pool.h"

namespace rowbank::client {
namespace {

// About 200 microseconds of copying, against the tens that it takes to wake a thread.
constexpr size_t kFloatsWorthAThread = size_t{512} << 10;
// These loops wait on memory, so more threads would only take cores from the trainer.
constexpr int kMostThreads = 4;

thread_local bool sharing = false;

// A child that is forked after the first use has the pool but not its threads. It can make no
// calls, but it can still multiply matrices.
bool OwnsThePool() {
  static const pid_t owner = getpid();
  return owner == getpid();
}

// With the caller's.
size_t Threads() {
  static const int threads = std::min(UsableCores(), kMostThreads);
  return threads;
}

}  // namespace

void ShareItems(size_t count, size_t floats, absl::FunctionRef<void(size_t)> work) {
  if (count < 2 || floats < kFloatsWorthAThread || sharing || !OwnsThePool()) {
    for (size_t i = 0; i < count; ++i) work(i);
    return;
  }
  // Never destroyed: in a forked child its threads are not there to join.
  static auto* const pool = new ThreadPool(Threads() - 1);
  pool->ParallelFor(count, [&](size_t i) {
    sharing = true;
    work(i);
    sharing = false;
  });
}

void ShareRanges(size_t count, size_t floats, absl::FunctionRef<void(size_t, size_t)> work) {
  const size_t ranges = std::min({count, floats / kFloatsWorthAThread, Threads()});
  if (ranges < 2 || sharing) return work(0, count);
  ShareItems(ranges, floats, [&](size_t i) { work(count * i / ranges, count * (i + 1) / ranges); });
}

}  // namespace rowbank::client
