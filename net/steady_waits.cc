// Abseil before 20230802 ends every timed wait by the wall clock, and gRPC's timers and completion
// queues wait through Abseil. A step back of ten minutes would thus stop every deadline, keepalive
// and reconnection for ten minutes. Abseil lets a program replace the function in which its threads
// sleep. This one follows the same protocol, and measures the timeout on the monotonic clock.
#include "absl/base/config.h"

#if defined(ABSL_LTS_RELEASE_VERSION) && ABSL_LTS_RELEASE_VERSION < 20230802
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>

#include "absl/synchronization/internal/per_thread_sem.h"
#include "absl/synchronization/internal/waiter.h"
#include "absl/time/clock.h"
#include "core/clock.h"

static_assert(ABSL_WAITER_MODE == ABSL_WAITER_MODE_FUTEX);

namespace rowbank::net {
namespace {

// A deadline has come from absl::Now or from the system's clock. Those disagree for a moment after
// a step, since the first extrapolates, and then the deadline is nearer to the one it came from.
timespec MonotonicTimeOf(absl::Time deadline) {
  const absl::Duration by_abseil = deadline - absl::Now();
  const absl::Duration by_system = deadline - absl::FromChrono(std::chrono::system_clock::now());
  const absl::Duration left =
      absl::AbsDuration(by_abseil) < absl::AbsDuration(by_system) ? by_abseil : by_system;
  return absl::ToTimespec(SteadyNow() + std::max(left, absl::ZeroDuration()));
}

}  // namespace
}  // namespace rowbank::net

// Takes one from the thread's semaphore. Returns false if the timeout comes first.
extern "C" [[gnu::visibility("default")]] bool ABSL_INTERNAL_C_SYMBOL(AbslInternalPerThreadSemWait)(
    absl::synchronization_internal::KernelTimeout t) {
  auto* const count =
      reinterpret_cast<std::atomic<int32_t>*>(absl::synchronization_internal::Waiter::GetWaiter(
          absl::base_internal::CurrentThreadIdentityIfPresent()));
  timespec until = {};
  if (t.has_timeout()) {
    until = rowbank::net::MonotonicTimeOf(absl::TimeFromTimespec(t.MakeAbsTimespec()));
  }
  while (true) {
    for (int32_t seen = count->load(std::memory_order_relaxed); seen != 0;) {
      if (count->compare_exchange_weak(seen, seen - 1, std::memory_order_acquire)) return true;
    }
    if (syscall(SYS_futex, count, FUTEX_WAIT_BITSET_PRIVATE, 0, t.has_timeout() ? &until : nullptr,
                nullptr, FUTEX_BITSET_MATCH_ANY) != 0 &&
        errno == ETIMEDOUT) {
      return false;
    }
  }
}
#endif
