#include "net/loopback_channel.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/clock.h"
#include "core/status.h"
#include "grpc/grpc.h"
#include "grpcpp/channel.h"
#include "grpcpp/create_channel_posix.h"
#include "net/resolve.h"

namespace rowbank::net {
namespace {

// On loopback the kernel answers at once, unless the listener's backlog is full.
constexpr int kConnectTimeoutMs = 100;
constexpr absl::Duration kPauseIfUnresolved = absl::Milliseconds(500);

absl::Status ConnectError(int error) {
  return absl::UnavailableError("failed to connect: " + std::generic_category().message(error));
}

absl::StatusOr<File> ConnectSocket(const addrinfo& address) {
  File made(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "a socket");
  if (made.fd() < 0) return ConnectError(errno);
  const int on = 1;
  setsockopt(made.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  if (connect(made.fd(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) {
    return ConnectError(errno);
  }
  pollfd polled = {.fd = made.fd(), .events = POLLOUT};
  if (poll(&polled, 1, kConnectTimeoutMs) <= 0) return ConnectError(ETIMEDOUT);
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(made.fd(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return ConnectError(error);
  return made;
}

// Tries each address in turn. A refusal of the listener's user outranks a closed port.
absl::StatusOr<File> ConnectToTrusted(const addrinfo* first, TrustedUsers& users) {
  absl::Status refusal;
  absl::Status failure;
  for (const addrinfo* next = first; next != nullptr; next = next->ai_next) {
    absl::StatusOr<File> made = ConnectSocket(*next);
    if (!made.ok()) {
      failure = made.status();
      continue;
    }
    const absl::Status trusted = users.Check(made->fd());
    if (trusted.ok()) return made;
    refusal.Update(trusted);
  }
  return refusal.ok() ? failure : refusal;
}

}  // namespace

bool LoopbackChannel::Connection::IsOpen() const {
  pollfd polled = {.fd = socket.fd(), .events = POLLRDHUP};
  return !failed && poll(&polled, 1, 0) <= 0;
}

LoopbackChannel::LoopbackChannel(std::string address, std::shared_ptr<TrustedUsers> users,
                                 const grpc::ChannelArguments& arguments)
    : address_(std::move(address)), users_(std::move(users)), arguments_(arguments) {
  arguments_.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address_);
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> LoopbackChannel::Get() {
  std::unique_ptr<Connection> old;  // It closes outside the lock.
  const absl::MutexLock lock(&mutex_);
  if (connection_ != nullptr && !connection_->IsOpen()) old = std::move(connection_);
  if (connection_ == nullptr && !is_beyond_loopback_) RB_RETURN_IF_ERROR(Connect());
  return connection_ != nullptr ? connection_->channel : nullptr;
}

absl::Status LoopbackChannel::Connect() {
  if (SteadyNow() < next_resolution_) return unresolved_;
  const absl::StatusOr<AddressList> found = Resolve(address_);
  if (!found.ok()) {
    next_resolution_ = SteadyNow() + kPauseIfUnresolved;
    return unresolved_ = absl::UnavailableError("cannot resolve its name: " +
                                                std::string(found.status().message()));
  }
  for (const addrinfo* next = found->get(); next != nullptr; next = next->ai_next) {
    // A connection to a wildcard goes to loopback.
    is_beyond_loopback_ |= !IsLoopback(*next) && !IsWildcard(*next);
  }
  if (is_beyond_loopback_) return absl::OkStatus();
  RB_ASSIGN_OR_RETURN(File made, ConnectToTrusted(found->get(), *users_));
  const int for_grpc = fcntl(made.fd(), F_DUPFD_CLOEXEC, 0);
  if (for_grpc < 0) return ConnectError(errno);
  connection_ = std::make_unique<Connection>(Connection{
      grpc::CreateCustomInsecureChannelFromFd(address_, for_grpc, arguments_), std::move(made)});
  return absl::OkStatus();
}

bool LoopbackChannel::is_beyond_loopback() const {
  const absl::MutexLock lock(&mutex_);
  return is_beyond_loopback_;
}

bool LoopbackChannel::IsReady() const {
  const absl::MutexLock lock(&mutex_);
  return connection_ != nullptr && connection_->answered && connection_->IsOpen();
}

void LoopbackChannel::NoteAnswer(const grpc::Channel& channel) {
  const absl::MutexLock lock(&mutex_);
  if (connection_ != nullptr && connection_->channel.get() == &channel) {
    connection_->answered = true;
  }
}

void LoopbackChannel::NoteFailure(const grpc::Channel& channel) {
  const absl::MutexLock lock(&mutex_);
  if (connection_ != nullptr && connection_->channel.get() == &channel) connection_->failed = true;
}

}  // namespace rowbank::net
