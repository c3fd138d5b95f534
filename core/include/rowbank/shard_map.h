#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rowbank {

// Which server holds which shard.
struct ShardMap {
  uint64_t cluster_id = 0;
  std::vector<std::string> servers;  // HOST:PORT
  std::vector<int> owners;           // For each shard, its primary's index in `servers`.
};

}  // namespace rowbank
