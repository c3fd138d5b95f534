#include "server/shard/change_filter.h"

#include <algorithm>
#include <utility>

#include "core/ids.h"

namespace rowbank::server {

ChangeFilter::ChangeFilter(size_t bytes)
    : memory_(std::max(bytes, sizeof(Bucket)),
              /*huge_pages=*/bytes >= 8 * storage::Mapping::kHugePageBytes),
      buckets_(reinterpret_cast<Bucket*>(memory_.data()),
               std::max<size_t>(1, bytes / sizeof(Bucket))) {}

void ChangeFilter::KeepNew(uint32_t generation, uint64_t salt, std::vector<int64_t>& ids) {
  constexpr size_t kAtOnce = 64;
  const uint64_t offset = Mix64(generation);
  std::array<uint64_t, kAtOnce> hashes;
  const auto bucket_of = [this](uint64_t hash) -> Bucket& {
    return buckets_[((hash >> 32) * buckets_.size()) >> 32];
  };
  size_t kept = 0;
  for (size_t start = 0; start < ids.size(); start += kAtOnce) {
    const size_t count = std::min(kAtOnce, ids.size() - start);
    for (size_t i = 0; i < count; ++i) {
      hashes[i] = Mix64(static_cast<uint64_t>(ids[start + i]) + offset);
      storage::Prefetch(&bucket_of(hashes[i]));
    }
    for (size_t i = 0; i < count; ++i) {
      const uint64_t tag = hashes[i] ^ salt;
      uint64_t displaced = tag;
      for (uint64_t& place : bucket_of(hashes[i])) {
        std::swap(place, displaced);
        if (displaced == tag) break;
      }
      if (displaced != tag) ids[kept++] = ids[start + i];
    }
  }
  ids.resize(kept);
}

}  // namespace rowbank::server
