// Turns HOST:PORT into socket addresses.
#pragma once

#include <netdb.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace rowbank::net {

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// Returns Unavailable, with the resolver's words, if the host has no address. It may wait for DNS.
absl::StatusOr<AddressList> Resolve(const std::string& address);

bool IsLoopback(const addrinfo& address);
// Whether it is 0.0.0.0 or [::].
bool IsWildcard(const addrinfo& address);

}  // namespace rowbank::net
