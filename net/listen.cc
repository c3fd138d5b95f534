#include "net/listen.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/status.h"
#include "core/text.h"
#include "net/resolve.h"

namespace rowbank::net {
namespace {

absl::Status ListenError(const std::string& address, const char* cause) {
  return absl::FailedPreconditionError(absl::StrFormat("cannot listen on %s: %s", address, cause));
}

absl::StatusOr<AddressList> ResolveToListen(const std::string& address) {
  absl::StatusOr<AddressList> found = Resolve(address);
  if (!absl::IsUnavailable(found.status())) return found;
  return ListenError(address, std::string(found.status().message()).c_str());
}

in_port_t& PortOf(addrinfo& address) {
  return address.ai_family == AF_INET ? reinterpret_cast<sockaddr_in*>(address.ai_addr)->sin_port
                                      : reinterpret_cast<sockaddr_in6*>(address.ai_addr)->sin6_port;
}

// Adds a socket that listens on the address, whose port it fills in. Returns 0, or else the errno.
int AddSocket(addrinfo& address, std::vector<File>& sockets) {
  File added(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "a socket");
  if (added.fd() < 0) return errno;
  const int on = 1;
  const int off = 0;
  setsockopt(added.fd(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  setsockopt(added.fd(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  if (bind(added.fd(), address.ai_addr, address.ai_addrlen) != 0 ||
      listen(added.fd(), SOMAXCONN) != 0 ||
      getsockname(added.fd(), address.ai_addr, &address.ai_addrlen) != 0) {
    return errno;
  }
  sockets.push_back(std::move(added));
  return 0;
}

bool IsRepeated(const addrinfo* first, const addrinfo& address) {
  for (; first != &address; first = first->ai_next) {
    if (first->ai_addrlen == address.ai_addrlen &&
        std::memcmp(first->ai_addr, address.ai_addr, address.ai_addrlen) == 0) {
      return true;
    }
  }
  return false;
}

rlim_t FileLimit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

// A new descriptor has the lowest free number, so this keeps the highest ones from connections.
bool HasSpareFiles(const File& any, double share) {
  const File probe(fcntl(any.fd(), F_DUPFD_CLOEXEC, 0), "a socket");
  return probe.fd() >= 0 && probe.fd() < static_cast<double>(FileLimit()) * (1 - share);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const std::string& address) {
  RB_ASSIGN_OR_RETURN(const HostPort parsed, ParseHostPort(address));
  std::vector<std::string> hosts = {parsed.host};
  // The first takes IPv4 too, and the second is for a machine without IPv6.
  if (parsed.host == "0.0.0.0" || parsed.host == "[::]") hosts = {"[::]", "0.0.0.0"};
  std::unique_ptr<Listener> listener(new Listener(address));
  listener->port_ = parsed.port;
  int error = 0;
  for (const std::string& host : hosts) {
    RB_ASSIGN_OR_RETURN(const AddressList found,
                        ResolveToListen(absl::StrFormat("%s:%d", host, parsed.port)));
    for (addrinfo* next = found.get(); next != nullptr; next = next->ai_next) {
      PortOf(*next) = htons(listener->port_);
      if (IsRepeated(found.get(), *next)) continue;
      error = AddSocket(*next, listener->sockets_);
      // Otherwise two servers could split a port between IPv4 and IPv6.
      if (error == EADDRINUSE) return ListenError(address, "the port is already in use");
      listener->port_ = ntohs(PortOf(*next));
    }
    if (!listener->sockets_.empty()) return listener;
  }
  return ListenError(address, std::strerror(error));
}

std::optional<int> Listener::Accept(double spare_share) {
  std::vector<pollfd> polled;
  polled.reserve(sockets_.size());
  for (const File& socket : sockets_) polled.push_back({socket.fd(), POLLIN, 0});
  while (!stopped_) {
    poll(polled.data(), polled.size(), troubled_ ? 0 : -1);
    const auto ready = std::ranges::find_if(polled, &pollfd::revents);
    int error = HasSpareFiles(sockets_.front(), spare_share) ? 0 : EMFILE;
    if (error == 0 && ready != polled.end()) {
      const int accepted = accept4(ready->fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (accepted >= 0) {
        const int on = 1;
        setsockopt(accepted, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
        return accepted;
      }
      error = errno;
    }
    // Any other error concerns only that one connection.
    if (!stopped_ && (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM)) {
      troubled_ = true;
      trouble_.Begin(absl::StrFormat("new connections to %s have to wait: %s (`ulimit -n` is %d)",
                                     address_, std::strerror(error), FileLimit()));
      absl::SleepFor(absl::Milliseconds(50));
    } else if (ready == polled.end() && std::exchange(troubled_, false)) {
      trouble_.End();
    }
  }
  return std::nullopt;
}

void Listener::Stop() {
  stopped_ = true;
  for (const File& socket : sockets_) shutdown(socket.fd(), SHUT_RDWR);
}

absl::Status CheckCanListen(const std::string& address) { return Listener::Open(address).status(); }

absl::StatusOr<bool> IsBeyondLoopback(const std::string& address) {
  RB_ASSIGN_OR_RETURN(const AddressList found, ResolveToListen(address));
  for (const addrinfo* next = found.get(); next != nullptr; next = next->ai_next) {
    if (!IsLoopback(*next)) return true;
  }
  return false;
}

}  // namespace rowbank::net
