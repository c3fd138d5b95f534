#pragma once

#include <string>

#include "absl/status/status.h"

namespace rowbank::server {

// Says why `address` cannot be listened on. gRPC only logs the cause, and is content with one of a
// name's addresses, so that two servers could split a port between IPv4 and IPv6.
absl::Status CheckCanListen(const std::string& address);

}  // namespace rowbank::server
