#include "storage/slot_index.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace rowbank::storage {

size_t SlotIndex::PlaceOf(uint32_t hash, uint32_t handle) const {
  size_t i = Home(hash);
  while (buckets_[i].handle != handle) i = Next(i);
  return i;
}

void SlotIndex::Insert(uint32_t hash, uint32_t handle) {
  if (++size_ * 3 > buckets_.size() * 2) Rehash(buckets_.size() * 2);
  buckets_[PlaceOf(hash, kNotFound)] = {hash, handle};
}

void SlotIndex::Replace(uint32_t hash, uint32_t handle, uint32_t new_handle) {
  buckets_[PlaceOf(hash, handle)].handle = new_handle;
}

void SlotIndex::Erase(uint32_t hash, uint32_t handle) {
  const size_t mask = buckets_.size() - 1;
  size_t hole = PlaceOf(hash, handle);
  // Closes the gap with each later pair whose search would otherwise stop at it.
  for (size_t i = Next(hole); buckets_[i].handle != kNotFound; i = Next(i)) {
    if (((i - Home(buckets_[i].hash)) & mask) >= ((i - hole) & mask)) {
      buckets_[hole] = buckets_[i];
      hole = i;
    }
  }
  buckets_[hole] = {};
  --size_;
}

void SlotIndex::Shrink() {
  const size_t enough = std::max(kMinBuckets, std::bit_ceil(size_ * 3));
  if (enough < buckets_.size()) Rehash(enough);
}

void SlotIndex::Rehash(size_t buckets) {
  const size_t bytes = buckets * sizeof(Bucket);
  const Mapping old_memory =
      std::exchange(memory_, Mapping(bytes, bytes >= Mapping::kHugePageBytes));
  const std::span<Bucket> old =
      std::exchange(buckets_, std::span(reinterpret_cast<Bucket*>(memory_.data()), buckets));
  for (const Bucket& bucket : old) {
    if (bucket.handle != kNotFound) buckets_[PlaceOf(bucket.hash, kNotFound)] = bucket;
  }
}

}  // namespace rowbank::storage
