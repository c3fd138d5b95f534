// Plain TCP connections for tests.
#pragma once

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <string>

#include "core/file.h"
#include "core/log.h"
#include "core/text.h"

namespace rowbank::test {

// `address` is an IP address and a port. Aborts the test if it cannot connect.
inline File ConnectTo(const std::string& address) {
  HostPort parsed = *ParseHostPort(address);
  if (parsed.host.starts_with('[')) parsed.host = parsed.host.substr(1, parsed.host.size() - 2);
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(parsed.host.c_str(), std::to_string(parsed.port).c_str(), &hints, &found) != 0) {
    LogFatal("not an IP address: " + address);
  }
  File client(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), address);
  if (connect(client.fd(), found->ai_addr, found->ai_addrlen) != 0) {
    LogFatal("cannot connect to " + address);
  }
  freeaddrinfo(found);
  return client;
}

// Returns the whole reply, with its head, or as much of it as comes within a minute.
inline std::string HttpGet(const File& client, const std::string& path) {
  const timeval timeout = {.tv_sec = 60};
  setsockopt(client.fd(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  send(client.fd(), request.data(), request.size(), MSG_NOSIGNAL);
  std::string reply;
  std::array<char, 4096> block = {};
  for (ssize_t size = 0; (size = recv(client.fd(), block.data(), block.size(), 0)) > 0;) {
    reply.append(block.data(), size);
  }
  return reply;
}

}  // namespace rowbank::test
