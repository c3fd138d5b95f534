// Named places where the crash test can have a server die.
#pragma once

namespace rowbank {

namespace internal {
extern const char* const kKillAt;  // Null unless a test has set the variable.
void ReachKillPoint(const char* name);
}  // namespace internal

// With ROWBANK_TEST_KILL_AT=PREFIX:N, the process sends itself SIGKILL the Nth time that it passes
// a point whose name starts with PREFIX, or with PREFIX:N:stop SIGSTOP. With PREFIX:N:slow, each of
// the first N passes holds up its thread for four seconds. Otherwise this is one branch. Names are
// "activity.stage". Thread-safe.
inline void KillPoint(const char* name) {
  if (internal::kKillAt != nullptr) internal::ReachKillPoint(name);
}

}  // namespace rowbank
