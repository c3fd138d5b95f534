#include "client/cli/support/interrupt.h"

#include <atomic>
#include <csignal>

namespace rowbank::cli {
namespace {

std::atomic<bool> signalled = false;

}  // namespace

void CatchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { signalled = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before = {};
    sigaction(signal, nullptr, &before);
    const bool under_nohup = signal == SIGHUP && before.sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(signal, &action, nullptr);
  }
}

absl::Status CheckInterrupt() {
  return signalled ? absl::CancelledError("interrupted") : absl::OkStatus();
}

CallOptions Interruptible() {
  return {.interrupted = [] { return signalled.load(); }};
}

}  // namespace rowbank::cli
