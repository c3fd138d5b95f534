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

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::Status ListenError(const std::string& address, const char* cause) {
  return absl::FailedPreconditionError(absl::StrFormat("cannot listen on %s: %s", address, cause));
}

absl::StatusOr<AddressList> Resolve(const std::string& address) {
  RB_ASSIGN_OR_RETURN(HostPort parsed, ParseHostPort(address));
  if (parsed.host.starts_with('[')) parsed.host = parsed.host.substr(1, parsed.host.size() - 2);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(parsed.host.c_str(), std::to_string(parsed.port).c_str(), &hints, &found);
  if (error != 0) return ListenError(address, gai_strerror(error));
  return AddressList(found, freeaddrinfo);
}

// Returns 0 if a socket can be bound to the address, and otherwise the errno.
int TryBind(const addrinfo& address) {
  const int fd = socket(address.ai_family, address.ai_socktype | SOCK_CLOEXEC, address.ai_protocol);
  if (fd < 0) return errno;
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = bind(fd, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  close(fd);
  return error;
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

}  // namespace

absl::Status CheckCanListen(const std::string& address) {
  RB_ASSIGN_OR_RETURN(const AddressList found, Resolve(address));
  int last_error = 0;
  bool bound = false;
  for (const addrinfo* next = found.get(); next != nullptr; next = next->ai_next) {
    last_error = TryBind(*next);
    if (last_error == EADDRINUSE) return ListenError(address, "the port is already in use");
    bound |= last_error == 0;
  }
  return bound ? absl::OkStatus() : ListenError(address, std::strerror(last_error));
}

absl::StatusOr<bool> IsBeyondLoopback(const std::string& address) {
  RB_ASSIGN_OR_RETURN(const AddressList found, Resolve(address));
  for (const addrinfo* next = found.get(); next != nullptr; next = next->ai_next) {
    if (!IsLoopback(*next)) return true;
  }
  return false;
}

}  // namespace rowbank::net
