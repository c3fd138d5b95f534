// What a test can do to the disk of the program faulty-server.
#pragma once

#include <csignal>
#include <cstdint>

namespace rowbank::test {

enum class DiskFault : uint8_t {
  kHang,
  kFill,      // Space that the server frees is its own to use again.
  kKeepFull,  // As when another writer takes all space that comes free.
  kMend,
  kPowerCut,  // The server dies, and some or all of what it had not synced is taken back.
};

inline int SignalFor(DiskFault fault) { return SIGRTMIN + static_cast<int>(fault); }

}  // namespace rowbank::test
