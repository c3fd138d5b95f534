// Where C++ calls meet the interpreter: the GIL, Ctrl-C and exceptions.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <cstdint>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "rowbank/call.h"

namespace rowbank::python {

// Notes which thread is Python's main one. Call it once, at import.
void NoteMainThread();

// What a thread waits for. The error of a write carries its outcome.
enum class Kind { kRead, kWrite };

// Lets other Python threads run for as long as it lives. Make it on a thread that holds the GIL.
class WithoutGil {
 public:
  // Throws if a signal handler would wait for a write behind the one that it has interrupted.
  explicit WithoutGil(Kind kind = Kind::kRead);
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Whether a signal handler has raised an exception, which is then pending. Any thread may ask,
  // but only Python's main thread, if it made this object, runs handlers or takes the GIL.
  bool Interrupted();

  // Options that end a call once Interrupted(). They must not outlive this object.
  CallOptions Interruptible() {
    return {.interrupted = [this] { return Interrupted(); }};
  }

  // Runs `function` with the GIL. Only for the thread that made this object.
  template <typename Function>
  auto WithGil(const Function& function) {
    Lock();
    const Unlocker unlocker{this};
    return function();
  }

 private:
  struct Unlocker {
    WithoutGil* owner;
    ~Unlocker() { owner->state_ = PyEval_SaveThread(); }
  };

  void Lock();

  const Kind kind_;
  PyThreadState* state_ = nullptr;
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
  bool interrupted_ = false;
  const std::thread::id thread_ = std::this_thread::get_id();
};

// Throws the pending Python exception, if there is one, or else that of `status` unless it is OK.
// This is the one place where a status becomes an exception.
void Check(const absl::Status& status, Kind kind = Kind::kRead);

template <typename T>
T Check(absl::StatusOr<T> result, Kind kind = Kind::kRead) {
  Check(result.status(), kind);
  return *std::move(result);
}

// Counts the blocking pushes of this thread that must not be sent again: all but those that were
// not applied. An exception from a signal handler, which can come at any moment, does not tell
// that. Other writes do not count, since the handler itself may flush or save.
inline thread_local uint64_t pushes_taken = 0;

inline bool IsTaken(const absl::Status& status) {
  return status.ok() || OutcomeOf(status) != WriteOutcome::kNotApplied;
}

// Runs `function(CallOptions)` without the GIL and open to Ctrl-C, and checks what it returns.
template <typename Function>
auto Call(Kind kind, const Function& function) {
  auto result = [&] {
    WithoutGil unlocked(kind);
    return function(unlocked.Interruptible());
  }();
  return Check(std::move(result), kind);
}

}  // namespace rowbank::python
