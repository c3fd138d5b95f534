#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace rowbank::net {

// Says why `address` cannot be listened on. gRPC only logs the cause, and is content with one of a
// name's addresses, so that two servers could split a port between IPv4 and IPv6.
absl::Status CheckCanListen(const std::string& address);

// Whether any of the addresses that the host stands for is not one of loopback.
absl::StatusOr<bool> IsBeyondLoopback(const std::string& address);

// A listening socket that does not block, on the host's first address. IPv4 goes first.
struct Listener {
  int socket;
  int port;
};
absl::StatusOr<Listener> Listen(const std::string& address);

}  // namespace rowbank::net
