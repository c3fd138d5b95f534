// Which rows a shard has lately listed as changed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "storage/memory.h"

namespace rowbank::server {

// A set of (salt, id) pairs in fixed memory, which forgets those that it has not met for longest.
// Salts are random, so drawing a new one empties a table's share at no cost, and a pair passes for
// another once in 2^61 tries. Not thread-safe.
class ChangeFilter {
 public:
  explicit ChangeFilter(size_t bytes);

  // Adds the ids, and leaves in `ids` those that were not there.
  void KeepNew(uint32_t generation, uint64_t salt, std::vector<int64_t>& ids);

 private:
  using Bucket = std::array<uint64_t, 8>;  // One line of the CPU's cache, latest first.

  const storage::Mapping memory_;
  const std::span<Bucket> buckets_;
};

}  // namespace rowbank::server
