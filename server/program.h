// The program rowbank-server: its flags, signals and exit status.
#pragma once

#include <functional>

#include "server/config/options.h"

namespace rowbank::server {

// Serves until a signal or a failure, and returns the exit status. Call it before any thread is
// started. `adjust` may change the options that the flags have given.
int RunProgram(int argc, char** argv, const std::function<void(ServerOptions&)>& adjust = {});

}  // namespace rowbank::server
