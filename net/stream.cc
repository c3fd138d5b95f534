#include "net/stream.h"

#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "absl/time/clock.h"

namespace rowbank::net {
namespace {

using Block = std::array<char, size_t{16} << 10>;

}  // namespace

Stream::~Stream() { close(socket_); }

SSL* Stream::StartTls(SSL_CTX* context) {
  ssl_.reset(SSL_new(context));
  // On the socket itself, OpenSSL would raise SIGPIPE.
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  return ssl_.get();
}

bool Stream::Handshake(absl::Time deadline) {
  return Drive([&] { return SSL_do_handshake(ssl_.get()); }, deadline) > 0;
}

int Stream::Peek(absl::Time deadline) {
  char byte = 0;
  return Receive({&byte, 1}, MSG_PEEK, deadline) == 1 ? static_cast<unsigned char>(byte) : -1;
}

size_t Stream::Read(std::span<char> bytes, absl::Time deadline) {
  if (ssl_ == nullptr) return Receive(bytes, 0, deadline);
  const auto size = static_cast<int>(bytes.size());
  return Drive([&] { return SSL_read(ssl_.get(), bytes.data(), size); }, deadline);
}

bool Stream::Write(std::string_view bytes, absl::Time deadline) {
  if (ssl_ == nullptr || bytes.empty()) return Send(bytes, deadline);
  const auto size = static_cast<int>(bytes.size());
  return Drive([&] { return SSL_write(ssl_.get(), bytes.data(), size); }, deadline) > 0;
}

void Stream::Finish(absl::Time deadline) {
  if (ssl_ != nullptr) {
    SSL_shutdown(ssl_.get());
    ERR_clear_error();
    Flush(deadline);
  }
  shutdown(socket_, SHUT_WR);
  for (Block block = {}; Receive(block, 0, deadline) > 0;) {
  }
}

bool Stream::Await(int events, absl::Time deadline) const {
  std::array<pollfd, 2> watched = {
      {{socket_, static_cast<int16_t>(events), 0}, {cancel_, POLLIN, 0}}};
  for (absl::Duration left; (left = deadline - absl::Now()) > absl::ZeroDuration();) {
    const timespec wait = absl::ToTimespec(left);
    const int ready = ppoll(watched.data(), watched.size(), &wait, nullptr);
    if (ready >= 0 || errno != EINTR) return ready > 0 && watched[1].revents == 0;
  }
  return false;
}

size_t Stream::Receive(std::span<char> bytes, int flags, absl::Time deadline) {
  while (Await(POLLIN, deadline)) {
    const ssize_t size = recv(socket_, bytes.data(), bytes.size(), flags);
    if (size >= 0 || errno != EAGAIN) return std::max<ssize_t>(size, 0);
  }
  return 0;
}

bool Stream::Send(std::string_view bytes, absl::Time deadline) {
  while (!bytes.empty()) {
    const ssize_t size = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size < 0 && (errno != EAGAIN || !Await(POLLOUT, deadline))) return false;
    bytes.remove_prefix(std::max<ssize_t>(size, 0));
  }
  return true;
}

bool Stream::Flush(absl::Time deadline) {
  BIO* const outgoing = SSL_get_wbio(ssl_.get());
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(outgoing, &bytes);
  const bool sent = Send({bytes, size}, deadline);
  BIO_reset(outgoing);
  return sent;
}

int Stream::Drive(absl::FunctionRef<int()> call, absl::Time deadline) {
  for (Block block = {};;) {
    ERR_clear_error();
    const int result = call();
    const bool starved = SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ;
    ERR_clear_error();
    if (!Flush(deadline)) return 0;
    if (!starved) return std::max(result, 0);
    const size_t size = Receive(block, 0, deadline);
    if (size == 0) return 0;
    BIO_write(SSL_get_rbio(ssl_.get()), block.data(), static_cast<int>(size));
  }
}

}  // namespace rowbank::net
