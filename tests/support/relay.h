// A network that can lose a server's answers, or stand still.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

namespace rowbank::test {

// Passes one TCP connection at a time on to a server. Both ends are on IPv4 loopback. Thread-safe.
class Relay {
 public:
  explicit Relay(std::string server);
  ~Relay();

  const std::string& address() const { return address_; }

  // Requests still arrive. Once an answer has been lost, the next change of this setting breaks the
  // connection.
  void LoseAnswers(bool lose) { losing_ = lose; }

  // Passes about so many more bytes, and then none either way, as if the client had frozen.
  void FreezeAfter(int64_t bytes) { bytes_left_ = bytes; }
  bool is_frozen() const { return bytes_left_ <= 0; }
  void Thaw() { bytes_left_ = INT64_MAX; }

 private:
  void Pass(int client, int server, const std::stop_token& stop);

  const std::string server_;
  const std::string address_;
  const int listener_;
  std::atomic<bool> losing_ = false;
  std::atomic<int64_t> bytes_left_ = INT64_MAX;
  std::jthread thread_;
};

}  // namespace rowbank::test
