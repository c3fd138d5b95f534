// Time that a step of the wall clock does not move. Every timeout, pause and measured duration uses
// it. absl::Now is only for times that are shown, stored or compared between machines.
#pragma once

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace rowbank {

// Counts from an arbitrary origin, so compare it only with its own values in the same process.
absl::Time SteadyNow();

// Like Mutex::AwaitWithTimeout, whose timeout follows the wall clock. The caller holds `mutex`
// exclusively. Returns whether the condition holds.
bool AwaitFor(absl::Mutex& mutex, const absl::Condition& condition, absl::Duration timeout)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

}  // namespace rowbank
