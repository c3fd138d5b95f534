// Which shard holds an id. These functions are part of the data format: see
// docs/internals/hashes.md.
#pragma once

#include <cstdint>

namespace rowbank {

inline constexpr int kMaxShards = 1024;

// The output function of SplitMix64: a bijection in which every input bit reaches every output bit.
constexpr uint64_t Mix64(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The upper half of the hash, scaled to [0, shards). The lower half stays independent of the shard.
constexpr int ShardOf(int64_t id, int shards) {
  return static_cast<int>(((Mix64(static_cast<uint64_t>(id)) >> 32) * shards) >> 32);
}

}  // namespace rowbank
