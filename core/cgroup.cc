#include "core/cgroup.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/str_split.h"

namespace rowbank {
namespace {

// No limit is "max" in version 2. In version 1 it is -1, or a number close to 2^63.
std::optional<uint64_t> NextLimit(std::istream&& file) {
  int64_t value = 0;
  if (!(file >> value) || value <= 0 || value >= int64_t{1} << 62) return std::nullopt;
  return value;
}

template <typename T>
void KeepLowest(std::optional<T>& lowest, std::optional<T> value) {
  if (value) lowest = std::min(lowest.value_or(*value), *value);
}

std::optional<double> CoresOf(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root) {
  CgroupLimits limits;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // A line is NUMBER:CONTROLLERS:PATH, and names no controller in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::filesystem::path mount = root + "/sys/fs/cgroup/" + fields[1];
    // A container may see its own group at the top of the mount, whatever its path is.
    for (auto path = std::filesystem::path(fields[2]).relative_path();; path = path.parent_path()) {
      for (const char* const name : {"memory.max", "memory.limit_in_bytes"}) {
        KeepLowest(limits.memory_bytes, NextLimit(std::ifstream(mount / path / name)));
      }
      KeepLowest(limits.cores, CoresOf(mount / path));
      if (path.empty()) break;
    }
  }
  return limits;
}

}  // namespace rowbank
