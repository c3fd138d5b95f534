// Checks on an address that a server is about to listen on.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace rowbank::net {

// Says why `address` cannot be listened on. gRPC only logs the cause, and is content with one of a
// name's addresses, so that two servers could split a port between IPv4 and IPv6.
absl::Status CheckCanListen(const std::string& address);

// Returns whether the host resolves to any address that is not a loopback address.
absl::StatusOr<bool> IsBeyondLoopback(const std::string& address);

}  // namespace rowbank::net
