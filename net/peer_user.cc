#include "net/peer_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/file.h"
#include "core/status.h"

namespace rowbank::net {
namespace {

constexpr uint32_t kLoopbackInterface = 1;

// One end of a connection, in network byte order. IPv4 is mapped into IPv6. The far end of a socket
// that listens has the port 0.
struct Endpoint {
  std::array<uint32_t, 4> ip = {};
  uint16_t port = 0;

  bool is_v4() const { return ip[0] == 0 && ip[1] == 0 && ip[2] == htonl(0xffff); }
};

absl::Status NoPeer() { return absl::NotFoundError("no process here has the other end open"); }

std::optional<Endpoint> EndpointOf(int socket, decltype(getpeername) get) {
  sockaddr_storage address = {};
  socklen_t size = sizeof(address);
  if (get(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0) return std::nullopt;
  if (address.ss_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(address);
    return Endpoint{{0, 0, htonl(0xffff), v4.sin_addr.s_addr}, v4.sin_port};
  }
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(address);
  Endpoint endpoint = {.port = v6.sin6_port};
  std::memcpy(endpoint.ip.data(), &v6.sin6_addr, sizeof(v6.sin6_addr));
  return endpoint;
}

// Asks sock_diag(7) for the socket at `from` whose far end is `to`.
absl::StatusOr<uid_t> UserFromNetlink(const Endpoint& from, const Endpoint& to) {
  const File link(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG), "sock_diag");
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request = {};
  request.header.nlmsg_len = sizeof(request);
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = from.is_v4() ? AF_INET : AF_INET6;
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.idiag_states = ~0U;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = from.port;
  id.idiag_dport = to.port;
  id.idiag_if = kLoopbackInterface;  // This also finds the sockets that are bound to no device.
  const int skipped = from.is_v4() ? 3 : 0;
  std::copy(from.ip.begin() + skipped, from.ip.end(), id.idiag_src);
  std::copy(to.ip.begin() + skipped, to.ip.end(), id.idiag_dst);
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply = {};
  if (link.fd() < 0 || send(link.fd(), &request, sizeof(request), 0) < 0 ||
      recv(link.fd(), &reply, sizeof(reply), MSG_DONTWAIT) < 0 ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return absl::UnavailableError("sock_diag has no answer");
  }
  // Without such a connection the kernel offers a socket that listens at `from`. One that has been
  // closed, or is yet to be accepted, has no inode and may pass for root's.
  const bool listens = reply.body.idiag_state == TCP_LISTEN;
  if (listens != (to.port == 0) || reply.body.idiag_inode == 0) return NoPeer();
  return reply.body.idiag_uid;
}

std::string ProcTextOf(const Endpoint& endpoint, bool as_v6) {
  std::string text;
  for (int i = as_v6 ? 0 : 3; i < 4; ++i) absl::StrAppendFormat(&text, "%08X", endpoint.ip[i]);
  return absl::StrFormat("%s:%04X", text, ntohs(endpoint.port));
}

// Slower, since it lists every socket, but sandboxes without sock_diag have it.
absl::StatusOr<uid_t> UserFromProc(const Endpoint& from, const Endpoint& to) {
  for (const bool v6 : {true, false}) {
    if (!v6 && !from.is_v4()) break;
    const char* const path = v6 ? "/proc/net/tcp6" : "/proc/net/tcp";
    std::ifstream table(path);
    if (!table && !(v6 && errno == ENOENT)) {
      return absl::UnavailableError(FileError("read", path).message());
    }
    const std::string ends = absl::StrFormat(": %s %s %s", ProcTextOf(from, v6), ProcTextOf(to, v6),
                                             to.port == 0 ? "0A " : "");  // The state LISTEN.
    for (std::string line; std::getline(table, line);) {
      if (line.find(ends) == std::string::npos) continue;
      const std::vector<std::string> columns = absl::StrSplit(line, ' ', absl::SkipEmpty());
      uid_t user = 0;
      const bool has_inode = columns.size() > 9 && columns[9] != "0";
      if (has_inode && absl::SimpleAtoi(columns[7], &user)) return user;
    }
  }
  return NoPeer();
}

absl::StatusOr<uid_t> ConnectedUser(const Endpoint& from, const Endpoint& to) {
  const absl::StatusOr<uid_t> user = UserFromNetlink(from, to);
  return absl::IsUnavailable(user.status()) ? UserFromProc(from, to) : user;
}

absl::StatusOr<uid_t> ListeningUser(const Endpoint& at) {
  absl::StatusOr<uid_t> user = UserFromNetlink(at, {});
  if (!absl::IsUnavailable(user.status())) return user;
  // The kernel prefers a listener at the very address, and then one at the wildcard of IPv4.
  user = UserFromProc(at, {});
  if (absl::IsNotFound(user.status()) && at.is_v4()) {
    user = UserFromProc({{0, 0, htonl(0xffff), 0}, at.port}, {});
  }
  return absl::IsNotFound(user.status()) ? UserFromProc({.port = at.port}, {}) : user;
}

}  // namespace

bool MayStandForOthers(uid_t user) {
  uid_t overflow = 65'534;
  std::ifstream("/proc/sys/kernel/overflowuid") >> overflow;
  if (user != overflow) return false;
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t count = 0;
  std::ifstream("/proc/self/uid_map") >> inside >> outside >> count;
  return count != std::numeric_limits<uid_t>::max();
}

absl::StatusOr<uid_t> PeerUser(int socket) {
  const std::optional<Endpoint> peer = EndpointOf(socket, getpeername);
  const std::optional<Endpoint> own = EndpointOf(socket, getsockname);
  if (!peer || !own) return NoPeer();
  absl::StatusOr<uid_t> user = ConnectedUser(*peer, *own);
  RB_RETURN_IF_ERROR(user.status());
  // Had the connection been reset meanwhile, another could have taken over its addresses.
  if (!EndpointOf(socket, getpeername)) return NoPeer();
  if (MayStandForOthers(*user)) return absl::NotFoundError("its user has no id here");
  return user;
}

absl::StatusOr<uid_t> ServerUser(int socket) {
  const std::optional<Endpoint> peer = EndpointOf(socket, getpeername);
  const std::optional<Endpoint> own = EndpointOf(socket, getsockname);
  if (!peer || !own) return NoPeer();
  // The order matters. A connection ends with its listener until it is accepted, so one that is
  // still waiting after both questions is waiting for the listener that the first has found.
  const absl::StatusOr<uid_t> listening = ListeningUser(*peer);
  absl::StatusOr<uid_t> user = ConnectedUser(*peer, *own);
  if (absl::IsNotFound(user.status())) user = listening;
  pollfd polled = {.fd = socket, .events = POLLRDHUP};
  if (poll(&polled, 1, 0) != 0) return NoPeer();
  return absl::IsNotFound(user.status()) ? uid_t{0} : user;
}

}  // namespace rowbank::net
