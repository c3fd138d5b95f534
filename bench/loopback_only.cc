// For LD_PRELOAD. TensorFlow's server runs any graph for anyone, and listens on every interface
// whatever address it is given. This turns such a bind into one to 127.0.0.1.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

// NOLINTNEXTLINE(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int bind(int descriptor, const sockaddr* address,
                                                   socklen_t size) noexcept {
  const auto bind_to = [&](const void* to) {
    return static_cast<int>(syscall(SYS_bind, descriptor, to, size));
  };
  const in_addr_t loopback = htonl(INADDR_LOOPBACK);
  if (size == sizeof(sockaddr_in) && address->sa_family == AF_INET) {
    sockaddr_in v4 = {};
    std::memcpy(&v4, address, size);
    if (v4.sin_addr.s_addr == INADDR_ANY) v4.sin_addr.s_addr = loopback;
    return bind_to(&v4);
  }
  if (size == sizeof(sockaddr_in6) && address->sa_family == AF_INET6) {
    sockaddr_in6 v6 = {};
    std::memcpy(&v6, address, size);
    if (IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr)) {
      v6.sin6_addr.s6_addr32[2] = htonl(0xffff);  // ::ffff:127.0.0.1
      v6.sin6_addr.s6_addr32[3] = loopback;
    }
    return bind_to(&v6);
  }
  return bind_to(address);
}
