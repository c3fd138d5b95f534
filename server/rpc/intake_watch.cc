#include "server/rpc/intake_watch.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace rowbank::server {
namespace {

// Both of these give HOST:PORT without brackets, and an IPv4 address in its own form.
std::string PeerOfCall(const IntakeWatch::Subject& call) {
  return absl::StrReplaceAll(
      call.Peer(), {{"ipv4:", ""}, {"ipv6:", ""}, {"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}});
}

std::string PeerOfSocket(int socket) {
  sockaddr_storage storage = {};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  if (getpeername(socket, address, &size) != 0 ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "";
  }
  constexpr std::string_view kMapped = "::ffff:";
  const bool mapped = std::string_view(host.data()).starts_with(kMapped);
  return absl::StrFormat("%s:%s", &host[mapped ? kMapped.size() : 0], port.data());
}

std::optional<uint64_t> BytesReceivedBy(int socket) {
  // The kernel's tcp_info up to tcpi_bytes_received, which glibc's declaration lacks.
  std::array<uint64_t, 17> info = {};
  socklen_t size = sizeof(info);
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, info.data(), &size) != 0) return std::nullopt;
  return info.back();
}

// With the call's headers, and the framing of HTTP/2 and TLS.
uint64_t OnTheWire(size_t request_bytes) { return request_bytes + request_bytes / 8 + 8192; }

}  // namespace

void IntakeWatch::AddConnection(int socket) {
  std::string peer = PeerOfSocket(socket);
  const absl::MutexLock lock(&mutex_);
  peers_.resize(std::max<size_t>(peers_.size(), socket + 1));
  peers_[socket] = std::move(peer);
}

IntakeWatch::Handle IntakeWatch::Add(Subject& subject) {
  const absl::MutexLock lock(&mutex_);
  return entries_.insert(entries_.end(), {subject});
}

void IntakeWatch::BeginRead(Handle entry, size_t limit) {
  const absl::MutexLock lock(&mutex_);
  entry->limit = limit;
}

bool IntakeWatch::EndRead(Handle entry, size_t request_bytes) {
  const absl::MutexLock lock(&mutex_);
  std::erase(measured_, &*entry);
  if (!measured_.empty() && entry->peer.empty()) entry->peer = PeerOfCall(entry->subject);
  for (Entry* const other : measured_) {
    if (other->peer != entry->peer || !other->explained) continue;
    *other->explained += OnTheWire(request_bytes);
  }
  const bool is_cut_off = entry->is_cut_off;
  entries_.erase(entry);
  return !is_cut_off;
}

std::optional<uint64_t> IntakeWatch::BytesFrom(const std::string& peer) {
  for (int socket = 0; socket < std::ssize(peers_); ++socket) {
    if (peers_[socket] == peer && PeerOfSocket(socket) == peer) return BytesReceivedBy(socket);
  }
  return std::nullopt;
}

absl::Duration IntakeWatch::Tick() {
  struct Connection {
    uint64_t allowed = 1 << 20;  // For calls that were refused unread, pings and the like.
    int readers = 0;
  };
  const absl::MutexLock lock(&mutex_);
  std::map<std::string_view, Connection> connections;
  for (Entry& entry : entries_) {
    if (entry.peer.empty()) entry.peer = PeerOfCall(entry.subject);
    Connection& connection = connections[entry.peer];
    connection.allowed += OnTheWire(std::max(entry.limit, window_));
    connection.readers += entry.limit > 0 ? 1 : 0;
  }
  for (Entry& entry : entries_) {
    if (entry.limit == 0 || entry.is_cut_off) continue;
    const std::optional<uint64_t> received = BytesFrom(entry.peer);
    if (!received) continue;
    if (!entry.explained) {
      entry.explained = received;
      measured_.push_back(&entry);
    }
    const Connection& connection = connections[entry.peer];
    if (*received <= *entry.explained + connection.allowed) continue;
    entry.is_cut_off = true;
    entry.subject.CutOff(
        connection.readers == 1
            ? wire::TooLargeError("the message is too large: the limit is " +
                                  FormatBytes(entry.limit))
            : absl::UnavailableError("this or another message on its connection is too large"));
  }
  return absl::Milliseconds(entries_.empty() ? 25 : 5);
}

}  // namespace rowbank::server
