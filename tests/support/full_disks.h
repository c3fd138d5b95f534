// What a careful client does when a disk is full: it waits for room.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "rowbank/bank.h"
#include "tests/support/eventually.h"

namespace rowbank::test {

// For a call that may be repeated.
inline absl::Status OnceThereIsRoom(const std::function<absl::Status()>& call) {
  absl::Status status;
  Eventually([&] { return !absl::IsResourceExhausted(status = call()); });
  return status;
}

// For a write through `bank`. If some of it has applied, the rest is sent by Flush.
inline absl::Status WriteOnceThereIsRoom(
    const Bank& bank, const std::function<absl::StatusOr<WriteResult>()>& write) {
  bool begun = false;
  return OnceThereIsRoom([&] {
    absl::Status status = (begun ? bank.Flush() : write()).status();
    begun |= !status.ok() && OutcomeOf(status) != WriteOutcome::kNotApplied;
    return status;
  });
}

}  // namespace rowbank::test
