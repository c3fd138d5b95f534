#include "net/listen.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::net {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::Status Refusal(const std::string& address, const char* cause) {
  return absl::FailedPreconditionError(absl::StrFormat("cannot listen on %s: %s", address, cause));
}

absl::StatusOr<Addresses> Resolve(const std::string& address) {
  RB_ASSIGN_OR_RETURN(HostPort parsed, ParseHostPort(address));
  if (parsed.host.starts_with('[')) parsed.host = parsed.host.substr(1, parsed.host.size() - 2);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(parsed.host.c_str(), std::to_string(parsed.port).c_str(), &hints, &found);
  if (error != 0) return Refusal(address, gai_strerror(error));
  return Addresses(found, freeaddrinfo);
}

// A socket, or -1 with errno set.
int Bind(const addrinfo& address) {
  const int fd = socket(address.ai_family, address.ai_socktype | SOCK_CLOEXEC | SOCK_NONBLOCK,
                        address.ai_protocol);
  if (fd < 0) return -1;
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (bind(fd, address.ai_addr, address.ai_addrlen) == 0) return fd;
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

bool IsLoopback(const addrinfo& address) {
  if (address.ai_family == AF_INET) {
    const in_addr ip = reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr;
    return ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr& ip = reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&ip) ||
         (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[12] == IN_LOOPBACKNET);
}

int PortOf(int socket) {
  sockaddr_in6 address = {};  // Both families keep the port in the same place.
  socklen_t size = sizeof(address);
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

}  // namespace

absl::Status CheckCanListen(const std::string& address) {
  RB_ASSIGN_OR_RETURN(const Addresses found, Resolve(address));
  int last_error = 0;
  bool bound = false;
  for (const addrinfo* next = found.get(); next != nullptr; next = next->ai_next) {
    const int fd = Bind(*next);
    last_error = fd < 0 ? errno : 0;
    if (last_error == EADDRINUSE) return Refusal(address, "the port is already in use");
    if (fd >= 0) close(fd);
    bound |= fd >= 0;
  }
  return bound ? absl::OkStatus() : Refusal(address, std::strerror(last_error));
}

absl::StatusOr<bool> IsBeyondLoopback(const std::string& address) {
  RB_ASSIGN_OR_RETURN(const Addresses found, Resolve(address));
  for (const addrinfo* next = found.get(); next != nullptr; next = next->ai_next) {
    if (!IsLoopback(*next)) return true;
  }
  return false;
}

absl::StatusOr<Listener> Listen(const std::string& address) {
  RB_RETURN_IF_ERROR(CheckCanListen(address));
  RB_ASSIGN_OR_RETURN(const Addresses found, Resolve(address));
  const addrinfo* chosen = found.get();
  for (const addrinfo* next = chosen; next != nullptr; next = next->ai_next) {
    if (chosen->ai_family != AF_INET && next->ai_family == AF_INET) chosen = next;
  }
  const int fd = Bind(*chosen);
  if (fd >= 0 && listen(fd, SOMAXCONN) == 0) return Listener{fd, PortOf(fd)};
  absl::Status refusal = Refusal(address, std::strerror(errno));
  if (fd >= 0) close(fd);
  return refusal;
}

}  // namespace rowbank::net
