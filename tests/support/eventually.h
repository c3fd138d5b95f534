#pragma once

#include <functional>

#include "absl/time/clock.h"

namespace rowbank::test {

// Polls `condition`, and returns whether it came to hold within `timeout`.
inline bool Eventually(const std::function<bool()>& condition,
                       absl::Duration timeout = absl::Seconds(60)) {
  for (const absl::Time deadline = absl::Now() + timeout; !condition();) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(20));
  }
  return true;
}

}  // namespace rowbank::test
