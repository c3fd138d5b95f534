#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <string>

#include "core/histogram.h"

namespace rowbank::server {

inline constexpr std::array<double, 33> kCallSeconds = {
    2e-5, 5e-5, 1e-4, 1.5e-4, 2e-4,  3e-4, 5e-4, 7e-4, 1e-3, 1.5e-3, 2e-3,
    3e-3, 5e-3, 7e-3, 0.01,   0.015, 0.02, 0.03, 0.05, 0.07, 0.1,    0.15,
    0.2,  0.3,  0.5,  0.7,    1,     2,    3,    5,    10,   30,     60};

// The calls of one method that have ended.
struct MethodTraffic {
  std::array<std::atomic<uint64_t>, 17> by_code = {};
  Histogram<kCallSeconds> seconds;
};

// Counts the messages of an RpcServer. It is thread-safe once the server has started.
struct Traffic {
  std::atomic<uint64_t> requests = 0;
  std::atomic<uint64_t> bytes_received = 0;
  std::atomic<uint64_t> bytes_sent = 0;
  std::map<std::string, MethodTraffic> methods;  // By path.
};

}  // namespace rowbank::server
