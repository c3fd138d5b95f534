#include "net/shared_region.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/random.h"
#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank::net {
namespace {

constexpr char kWhat[] = "shared memory";
constexpr int kBacklog = 8;
constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

absl::StatusOr<File> Owned(int fd) {
  if (fd < 0) return FileError("set up", kWhat);
  return File(fd, kWhat);
}

// Makes a socket, and calls bind or connect with the abstract address.
absl::StatusOr<File> SocketAt(uint64_t name, int (*attach)(int, const sockaddr*, socklen_t)) {
  RB_ASSIGN_OR_RETURN(File socket, Owned(::socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0)));
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  const size_t size = absl::StrFormat("rowbank-%016x", name).copy(&address.sun_path[1], 64);
  if (attach(socket.fd(), reinterpret_cast<const sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + 1 + size) != 0) {
    return FileError("reach the socket for", kWhat);
  }
  return socket;
}

absl::StatusOr<std::unique_ptr<SharedRegion>> MapRegion(uint64_t id, const File& memory,
                                                        File connection) {
  struct stat status = {};
  if (fstat(memory.fd(), &status) != 0 || status.st_size != wire::kRegionBytes) {
    return absl::FailedPreconditionError("the shared memory has another size than expected");
  }
  void* const data =
      mmap(nullptr, wire::kRegionBytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.fd(), 0);
  if (data == MAP_FAILED) return FileError("map", kWhat);
  madvise(data, wire::kRegionBytes, MADV_DONTFORK);
  return std::make_unique<SharedRegion>(id, static_cast<char*>(data), std::move(connection));
}

// The one message on a region's connection: its id, and room for a descriptor.
struct RegionMessage {
  uint64_t id = 0;
  iovec bytes = {&id, sizeof(id)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header = {nullptr, 0, &bytes, 1, control.data(), CMSG_LEN(sizeof(int)), 0};
};

}  // namespace

absl::StatusOr<std::unique_ptr<SharedRegion>> SharedRegion::Send(uint64_t socket_name) {
  RB_ASSIGN_OR_RETURN(File connection, SocketAt(socket_name, connect));
  RB_ASSIGN_OR_RETURN(const File memory,
                      Owned(memfd_create("rowbank", MFD_CLOEXEC | MFD_ALLOW_SEALING)));
  // A client that could shrink it would kill the server with SIGBUS.
  if (ftruncate(memory.fd(), wire::kRegionBytes) != 0 ||
      fcntl(memory.fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return FileError("size", kWhat);
  }
  RegionMessage message = {.id = RandomId()};
  cmsghdr& rights = *CMSG_FIRSTHDR(&message.header);
  rights.cmsg_len = CMSG_LEN(sizeof(int));
  rights.cmsg_level = SOL_SOCKET;
  rights.cmsg_type = SCM_RIGHTS;
  const int fd = memory.fd();
  std::memcpy(CMSG_DATA(&rights), &fd, sizeof(fd));
  if (sendmsg(connection.fd(), &message.header, MSG_NOSIGNAL) < 0) return FileError("send", kWhat);
  return MapRegion(message.id, memory, std::move(connection));
}

SharedRegion::SharedRegion(uint64_t id, char* data, File connection)
    : id_(id), data_(data), connection_(std::move(connection)) {}

SharedRegion::~SharedRegion() {
  shutdown(connection_.fd(), SHUT_RDWR);  // A forked child may have the descriptor too.
  munmap(data_, wire::kRegionBytes);
}

std::span<char> SharedRegion::slot(size_t index) const {
  return {data_ + index * wire::kSlotBytes, wire::kSlotBytes};
}

bool SharedRegion::IsAbandoned() const {
  pollfd polled = {connection_.fd(), POLLRDHUP, 0};
  return poll(&polled, 1, 0) > 0;
}

absl::StatusOr<RegionListener> RegionListener::Open() {
  const uint64_t name = RandomId();
  RB_ASSIGN_OR_RETURN(File socket, SocketAt(name, bind));
  if (listen(socket.fd(), kBacklog) != 0) return FileError("listen for", kWhat);
  return RegionListener(name, std::move(socket));
}

absl::StatusOr<std::unique_ptr<SharedRegion>> RegionListener::Receive(uint64_t id) const {
  for (int i = 0; i <= kBacklog; ++i) {
    RB_ASSIGN_OR_RETURN(File connection,
                        Owned(accept4(socket_.fd(), nullptr, nullptr, kSocketFlags)));
    RegionMessage message;
    if (recvmsg(connection.fd(), &message.header, MSG_CMSG_CLOEXEC) < 0) continue;
    const cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) continue;
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
    const File memory(fd, kWhat);
    if (message.id == id) return MapRegion(id, memory, std::move(connection));
  }
  return absl::NotFoundError("the server's shared memory has not arrived");
}

}  // namespace rowbank::net
