// Lets a long command clean up after Ctrl-C. Any thread may call these.
#pragma once

#include "absl/status/status.h"
#include "rowbank/call.h"

namespace rowbank::cli {

// From now on the first SIGINT, SIGTERM or SIGHUP is only noted; a second ends the process.
void CatchInterrupts();

// Returns Cancelled once such a signal has come.
absl::Status CheckInterrupt();

// Returns options for a call that gives up once such a signal has come.
CallOptions Interruptible();

}  // namespace rowbank::cli
