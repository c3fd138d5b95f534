#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "client/python/interpreter.h"

namespace rowbank::python {

// Set to end an asynchronous call, which reads it through CallOptions::interrupted.
using CancelFlag = std::shared_ptr<std::atomic<bool>>;

// The future of an asynchronous call, for any number of Python threads. Callers hold the GIL.
template <typename Result>
class BackgroundCall {
 public:
  BackgroundCall(std::future<Result> future, CancelFlag cancelled)
      : future_(std::make_unique<std::shared_future<Result>>(std::move(future))),
        cancelled_(std::move(cancelled)) {}
  BackgroundCall(const BackgroundCall&) = delete;
  BackgroundCall& operator=(const BackgroundCall&) = delete;

  ~BackgroundCall() {
    // In a forked child the thread behind the future is gone, and may have held its locks.
    if (Forked()) std::ignore = future_.release();
  }

  void Cancel() const { *cancelled_ = true; }
  bool Done() const { return Wait(std::chrono::milliseconds(0)); }

  // Waits, open to Ctrl-C, which leaves the call running. Throws if the call failed.
  auto Get(Kind kind) const {
    if (!Done()) {
      WithoutGil unlocked(kind);
      while (!Wait(std::chrono::milliseconds(100)) && !unlocked.Interrupted()) {
      }
    }
    Check(absl::OkStatus());
    return Check(future_->get(), kind);
  }

  // Waits until the call no longer touches the caller's memory, whatever signals arrive.
  void Join() const {
    if (Forked() || Done()) return;
    const WithoutGil unlocked;
    future_->wait();
  }

 private:
  bool Forked() const { return getpid() != process_; }
  bool Wait(std::chrono::milliseconds time) const {
    return future_->wait_for(time) == std::future_status::ready;
  }

  std::unique_ptr<std::shared_future<Result>> future_;
  const CancelFlag cancelled_;
  const pid_t process_ = getpid();
};

}  // namespace rowbank::python
