// The keys of a store.
#pragma once

#include <compare>
#include <cstdint>

#include "core/ids.h"

namespace rowbank::storage {

// The versions of a shard's log and of its database. docs/internals/formats.md describes them.
inline constexpr uint32_t kLogFormat = 2;
inline constexpr uint32_t kDatabaseFormat = 1;

// The type of a value. The store interprets only kCheckpoint. The numbers are part of the format.
enum class Kind : uint8_t {
  kCheckpoint = 0,
  kRow = 1,
  kTableState = 2,
  kCatalogEntry = 3,
  kShardState = 4,
  kClient = 5,
  kSparseColumns = 6,
  kSparseRow = 7,
  kSnapshot = 8,
  kKey = 9,
  kPushCounts = 10,
  kChangeState = 12,
  kChangeBlock = 13,
};

// Keys sort by their fields in this order, in memory and on disk.
struct Key {
  uint32_t table = 0;  // A table's generation, or 0 for the shard's own values.
  Kind kind = Kind::kRow;
  int64_t id = 0;
  uint32_t chunk = 0;

  auto operator<=>(const Key&) const = default;
};

// Hashes a key for the cache's index, using the half of the hash that does not pick the shard.
inline uint32_t HashOf(const Key& key) {
  const uint64_t rest =
      (uint64_t{key.table} << 32 | key.chunk) + (static_cast<uint64_t>(key.kind) << 24);
  return static_cast<uint32_t>(Mix64(static_cast<uint64_t>(key.id) ^ (rest * 0x9fb21c651e98df25)));
}

}  // namespace rowbank::storage
