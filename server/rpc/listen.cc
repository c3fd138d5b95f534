#include "server/rpc/listen.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::server {
namespace {

// Returns errno, or 0.
int TryToBind(const addrinfo& address) {
  const int fd = socket(address.ai_family, address.ai_socktype | SOCK_CLOEXEC, address.ai_protocol);
  if (fd < 0) return errno;
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = bind(fd, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  close(fd);
  return error;
}

}  // namespace

absl::Status CheckCanListen(const std::string& address) {
  const auto refusal = [&](const char* cause) {
    return absl::FailedPreconditionError(
        absl::StrFormat("cannot listen on %s: %s", address, cause));
  };
  RB_ASSIGN_OR_RETURN(HostPort parsed, ParseHostPort(address));
  if (parsed.host.starts_with('[')) parsed.host = parsed.host.substr(1, parsed.host.size() - 2);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(parsed.host.c_str(), std::to_string(parsed.port).c_str(), &hints, &found);
  if (error != 0) return refusal(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  int last_error = 0;
  bool bound = false;
  for (const addrinfo* candidate = found; candidate != nullptr; candidate = candidate->ai_next) {
    last_error = TryToBind(*candidate);
    if (last_error == EADDRINUSE) return refusal("the port is already in use");
    bound |= last_error == 0;
  }
  return bound ? absl::OkStatus() : refusal(std::strerror(last_error));
}

}  // namespace rowbank::server
