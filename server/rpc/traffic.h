#pragma once

#include <atomic>
#include <cstdint>

namespace rowbank::server {

// The messages that an RpcServer has moved. Thread-safe.
struct Traffic {
  std::atomic<uint64_t> requests = 0;
  std::atomic<uint64_t> bytes_received = 0;
  std::atomic<uint64_t> bytes_sent = 0;
};

}  // namespace rowbank::server
