// Which user is at the other end of a TCP connection within one machine.
#pragma once

#include <sys/types.h>

#include "absl/status/statusor.h"

namespace rowbank::net {

// Returns the user who made the peer's socket. Returns NotFound unless a process in this network
// namespace still has that socket open, and its user has an id in this user namespace. Any other
// error means that the kernel could not be asked.
absl::StatusOr<uid_t> PeerUser(int socket);

// Returns the user who has accepted a client's connection to loopback or, until then, the user who
// listens for it. If no socket here does either, the kernel forwards the port, as for a container.
// Only root can arrange that, so root is returned. Returns NotFound if the connection has ended.
// Any other error means that the kernel could not be asked.
absl::StatusOr<uid_t> ServerUser(int socket);

// In a user namespace, all users who have no id there appear under one id, usually nobody's.
// Returns whether `user` is that one.
bool MayStandForOthers(uid_t user);

}  // namespace rowbank::net
