// What namespaces hold, and their quotas. See docs/operations/namespaces.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rowbank {

// What is unset has no limit.
struct Quota {
  std::optional<int64_t> bytes = {};
  std::optional<int64_t> tables = {};
  std::optional<int64_t> snapshots = {};

  bool operator==(const Quota&) const = default;
};

struct NamespaceInfo {
  std::string name;
  int64_t bytes = 0;  // Of the live tables' rows, with their optimizers' state.
  int64_t tables = 0;
  int64_t snapshots = 0;  // Without the temporary ones.
  Quota quota;
};

}  // namespace rowbank
