// What an operator's `rowbank cluster promote` does to the cluster's state.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cluster/state.h"

namespace rowbank::server {

// A member's copy of a shard, in sync or not.
struct CopyReport {
  int shard;
  uint64_t member;
  uint64_t epoch;  // Of its last record, as is the position.
  uint64_t position;
  uint64_t catalog_version;
  uint32_t last_generation;
  // The member is the primary, and cannot serve. The second says that two copies have forked.
  bool blocked = false;
  bool forked = false;
};

// Does what the RPC PromoteCopies asks, given the replicas of the members that are up. `chosen` is
// the address of the server whose side of a fork is kept. Returns the shards that it has changed.
// After an error, the state must be discarded.
absl::StatusOr<std::vector<int>> Promote(ClusterState& state, std::span<const CopyReport> copies,
                                         const std::string& chosen = "");

}  // namespace rowbank::server
