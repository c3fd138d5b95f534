// Listening for TCP connections.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/file.h"
#include "core/trouble.h"

namespace rowbank::net {

// Listens on every address of a host. gRPC's own listener ends for good when the process runs out
// of file descriptors, and does not say which socket a call has come from.
class Listener {
 public:
  // Errors say why `address` cannot be listened on. Either wildcard means both IPv4 and IPv6.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const std::string& address);

  // The actual port, also if port 0 was asked for.
  int port() const { return port_; }

  // Waits for a connection, and returns its non-blocking socket, which the caller must close.
  // Connections wait in the backlog, which is a Trouble, while less than `spare_share` of the
  // process's limit on open files is free. Returns nullopt after Stop. For one thread at a time.
  std::optional<int> Accept(double spare_share);

  // Refuses connections from now on, and wakes Accept. Any thread may call it.
  void Stop();

 private:
  explicit Listener(std::string address) : address_(std::move(address)) {}

  const std::string address_;
  std::vector<File> sockets_;
  int port_ = 0;
  std::atomic<bool> stopped_ = false;
  Trouble trouble_{TroubleKind::kFileLimit};
  bool troubled_ = false;
};

// Says why `address` cannot be listened on.
absl::Status CheckCanListen(const std::string& address);

// Returns whether the host resolves to any address that is not a loopback address.
absl::StatusOr<bool> IsBeyondLoopback(const std::string& address);

}  // namespace rowbank::net
