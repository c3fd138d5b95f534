// Tells which keys of a store may have been written lately.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "storage/batch.h"
#include "storage/key.h"

namespace rowbank::storage {

// Keeps the hashes of the keys that were written last, in a ring. It may take a key for written
// that was not, but never the other way round. Not thread-safe.
class RecentWrites {
 public:
  // Its size follows that of the store's cache.
  explicit RecentWrites(size_t cache_bytes)
      : hashes_(std::clamp<size_t>(std::bit_floor(cache_bytes >> 10), 1 << 10, 1 << 19)) {}

  void Note(const Batch& batch) {
    for (size_t i = 0; i < batch.count(); ++i) {
      hashes_[count_++ & (hashes_.size() - 1)] = HashOf(batch.entry(i).key());
    }
  }

  // How many writes of a key it has noted.
  uint64_t count() const { return count_; }
  size_t bytes() const { return hashes_.size() * sizeof(uint32_t); }

  // Returns the indexes of the keys that may have been written since count() was `since`.
  std::vector<uint32_t> Among(std::span<const Key> keys, uint64_t since) const {
    // Past this, reading all of the keys' values is quicker than going through the writes.
    constexpr size_t kMostWritesPerKey = 128;
    std::vector<uint32_t> indexes(keys.size());
    std::iota(indexes.begin(), indexes.end(), 0);
    if (since > count_ ||
        count_ - since > std::min(hashes_.size(), kMostWritesPerKey * (keys.size() + 8))) {
      return indexes;
    }
    std::vector<uint32_t> words(std::bit_ceil(std::min(count_ - since, uint64_t{1} << 14) * 4));
    const size_t mask = words.size() - 1;
    for (uint64_t i = since; i < count_; ++i) {
      const uint32_t hash = hashes_[i & (hashes_.size() - 1)];
      words[hash / 32 & mask] |= 1U << hash % 32;
    }
    size_t found = 0;
    for (uint32_t i = 0; i < keys.size(); ++i) {
      const uint32_t hash = HashOf(keys[i]);
      indexes[found] = i;
      found += words[hash / 32 & mask] >> hash % 32 & 1;
    }
    indexes.resize(found);
    return indexes;
  }

 private:
  std::vector<uint32_t> hashes_;
  uint64_t count_ = 0;
};

}  // namespace rowbank::storage
