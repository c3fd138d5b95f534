#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "net/dialer.h"

namespace rowbank::net {

// Decides whether gRPC has failed to connect to one server because the two ends disagree about TLS.
// gRPC says only that a handshake failed or that a socket closed, so this adds the likely causes.
// Thread-safe.
class TlsHint {
 public:
  // Both arguments must outlive the object.
  TlsHint(const std::string& address, const Dialer& dialer) : address_(address), dialer_(dialer) {}

  // Records that the server has answered a call.
  void NoteAnswer();

  // Returns the error for gRPC's `message` about a failed connection. A fault of TLS is
  // Unauthenticated, which ends the call, until the server has first answered. After that it is
  // Unavailable like any other failure, since a certificate may be in the middle of its renewal.
  absl::Status Explain(const std::string& message);

 private:
  using Clock = std::chrono::steady_clock;

  // Records a closed connection, and returns whether that has kept happening for a while.
  bool KeepsClosing();

  const std::string& address_;
  const Dialer& dialer_;
  std::atomic<bool> answered_ = false;
  absl::Mutex mutex_;
  Clock::time_point first_close_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_close_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::net
