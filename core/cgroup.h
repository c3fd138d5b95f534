// The limits that a container, or any other control group, puts on this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rowbank {

// Each is the lowest of the process's group and those above it, and is unset if none has a limit.
struct CgroupLimits {
  std::optional<uint64_t> memory_bytes;
  std::optional<double> cores;
};

// Reads cgroup v1 and v2, under `root`/proc and `root`/sys.
CgroupLimits ReadCgroupLimits(const std::string& root = "");

}  // namespace rowbank
