// Which user is at the other end of a TCP connection within one machine.
#pragma once

#include <sys/types.h>

#include "absl/status/statusor.h"

namespace rowbank::net {

// Returns the user who made the peer's socket. Returns NotFound unless a process in this network
// namespace still has that socket open, and its user has an id in this user namespace. Any other
// error means that the kernel could not be asked.
absl::StatusOr<uid_t> PeerUser(int socket);

}  // namespace rowbank::net
