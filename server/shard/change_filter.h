// Remembers which rows a shard has recently listed as changed, so that it lists them only once.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "storage/memory.h"

namespace rowbank::server {

// A set of (salt, id) pairs in fixed memory, which forgets the least recently used ones. Salts are
// random, so a new salt clears a table's entries at no cost. One lookup in 2^61 is a false
// positive. Not thread-safe.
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
