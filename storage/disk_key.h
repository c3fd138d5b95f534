// The encoding of a key in RocksDB, which is part of the data format.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "rocksdb/slice.h"
#include "storage/key.h"

namespace rowbank::storage {

// A key's fields, big-endian and with the id's sign flipped, so that bytes sort as keys do.
class DiskKey {
 public:
  static constexpr size_t kBytes = 17;
  static constexpr size_t kTableBytes = 4;
  static constexpr size_t kTableAndKindBytes = 5;

  DiskKey() = default;
  explicit DiskKey(const Key& key) {
    const uint32_t table = __builtin_bswap32(key.table);
    const uint64_t id = __builtin_bswap64(static_cast<uint64_t>(key.id) ^ kSign);
    const uint32_t chunk = __builtin_bswap32(key.chunk);
    std::memcpy(bytes_.data(), &table, 4);
    bytes_[4] = static_cast<char>(key.kind);
    std::memcpy(&bytes_[5], &id, 8);
    std::memcpy(&bytes_[13], &chunk, 4);
  }

  static DiskKey FirstOf(uint32_t table) { return DiskKey({table, Kind{0}, INT64_MIN, 0}); }

  static Key Decode(const char* bytes) {
    uint32_t table = 0;
    uint64_t id = 0;
    uint32_t chunk = 0;
    std::memcpy(&table, bytes, 4);
    std::memcpy(&id, bytes + 5, 8);
    std::memcpy(&chunk, bytes + 13, 4);
    return {__builtin_bswap32(table), static_cast<Kind>(bytes[4]),
            static_cast<int64_t>(__builtin_bswap64(id) ^ kSign), __builtin_bswap32(chunk)};
  }

  rocksdb::Slice slice() const { return {bytes_.data(), bytes_.size()}; }

 private:
  static constexpr uint64_t kSign = uint64_t{1} << 63;
  std::array<char, kBytes> bytes_;
};

}  // namespace rowbank::storage
