// Finds a cached slot by the hash of its key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "storage/memory.h"

namespace rowbank::storage {

// An open-addressing table of (hash, handle) pairs, eight to a cache line. It holds no keys, which
// is why it is not a library's map: it costs 8 bytes a bucket, grows without touching a slot, and
// lets a batch prefetch first its buckets and then its slots. Not thread-safe.
class SlotIndex {
 public:
  static constexpr uint32_t kNotFound = 0;
  // This is so small that ForHomes cannot wrap all the way around the smallest table.
  static constexpr size_t kMostHomes = 128;

  SlotIndex() { Rehash(kMinBuckets); }

  void Prefetch(uint32_t hash) const { storage::Prefetch(&buckets_[Home(hash)]); }

  // The first handle with this hash that `matches` accepts.
  template <typename Matches>
  uint32_t Find(uint32_t hash, Matches&& matches) const {
    for (size_t i = Home(hash); buckets_[i].handle != kNotFound; i = Next(i)) {
      if (buckets_[i].hash == hash && matches(buckets_[i].handle)) return buckets_[i].handle;
    }
    return kNotFound;
  }

  // Calls `visit` with each handle whose search starts in buckets [first, first + count). A pair
  // keeps that start for as long as buckets() stays the same. `count` is at most kMostHomes.
  template <typename Visit>
  void ForHomes(size_t first, size_t count, Visit&& visit) const {
    const size_t mask = buckets_.size() - 1;
    for (size_t i = first; i < first + count || buckets_[i & mask].handle != kNotFound; ++i) {
      const Bucket& bucket = buckets_[i & mask];
      if (bucket.handle != kNotFound && Home(bucket.hash) - first < count) visit(bucket.handle);
    }
  }

  void Insert(uint32_t hash, uint32_t handle);
  // These two require that the pair is present.
  void Replace(uint32_t hash, uint32_t handle, uint32_t new_handle);
  void Erase(uint32_t hash, uint32_t handle);

  // Gives memory back if few buckets are in use.
  void Shrink();

  size_t buckets() const { return buckets_.size(); }
  size_t bytes() const { return buckets_.size() * sizeof(Bucket); }

 private:
  static constexpr size_t kMinBuckets = 512;

  struct Bucket {
    uint32_t hash = 0;
    uint32_t handle = kNotFound;
  };

  size_t Home(uint32_t hash) const { return hash & (buckets_.size() - 1); }
  size_t Next(size_t i) const { return (i + 1) & (buckets_.size() - 1); }
  size_t PlaceOf(uint32_t hash, uint32_t handle) const;
  void Rehash(size_t buckets);

  Mapping memory_{0, false};
  std::span<Bucket> buckets_;  // Their number is a power of two.
  size_t size_ = 0;
};

}  // namespace rowbank::storage
