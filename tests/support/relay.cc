#include "tests/support/relay.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "core/log.h"
#include "core/text.h"
#include "tests/support/process.h"

namespace rowbank::test {
namespace {

constexpr int kPollMs = 10;

// Makes a socket, and binds or connects it. -1 if that fails.
int Open(const std::string& address, int (*attach)(int, const sockaddr*, socklen_t)) {
  const HostPort parsed = *ParseHostPort(address);
  sockaddr_in where = {.sin_family = AF_INET, .sin_port = htons(parsed.port)};
  if (inet_pton(AF_INET, parsed.host.c_str(), &where.sin_addr) != 1) return -1;
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (attach(fd, reinterpret_cast<const sockaddr*>(&where), sizeof(where)) == 0) return fd;
  close(fd);
  return -1;
}

}  // namespace

Relay::Relay(std::string server)
    : server_(std::move(server)), address_(FreeAddress()), listener_(Open(address_, bind)) {
  if (listen(listener_, 4) != 0) LogFatal("cannot listen on " + address_);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      pollfd waiting = {.fd = listener_, .events = POLLIN};
      if (poll(&waiting, 1, kPollMs) != 1) continue;
      const int from = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
      if (const int to = Open(server_, connect); to >= 0) {
        Pass(from, to, stop);
        close(to);
      }
      close(from);
    }
  });
}

Relay::~Relay() {
  thread_.request_stop();
  thread_.join();
  close(listener_);
}

void Relay::Pass(int client, int server, const std::stop_token& stop) {
  char bytes[64 << 10];
  bool lost = false;
  while (!stop.stop_requested() && (losing_ || !lost)) {
    if (is_frozen()) {
      poll(nullptr, 0, kPollMs);
      continue;
    }
    pollfd ends[] = {{.fd = client, .events = POLLIN}, {.fd = server, .events = POLLIN}};
    poll(ends, 2, kPollMs);
    for (int i = 0; i < 2; ++i) {
      if (ends[i].revents == 0) continue;
      const ssize_t size = read(ends[i].fd, bytes, sizeof(bytes));
      if (size <= 0) return;
      bytes_left_ -= size;
      const bool is_answer = ends[i].fd == server;
      lost |= is_answer && losing_;
      if (is_answer && lost) continue;
      if (send(ends[1 - i].fd, bytes, size, MSG_NOSIGNAL) != size) return;
    }
  }
}

}  // namespace rowbank::test
