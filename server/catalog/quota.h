// What a namespace's quota of bytes counts, and how much room it leaves on one shard.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "rowbank/spec.h"
#include "server/catalog/catalog.h"

namespace rowbank::server {

// Returns the size of a table's rows with their state. A sparse variable counts its whole pattern,
// however many of its rows are stored yet, and each of `shards` gets an equal part of that.
int64_t StoredBytes(const TableSpec& spec, int64_t rows_stored, int shards = 1);

// How a table counts towards its namespace's quota. A staged table is to replace the live one of
// its name. A temporary one called NAME~SUFFIX stands in for NAME, as when a job starts again and
// has yet to load its checkpoint. So a name counts only the largest of its four kinds of table.
struct UsageKey {
  static UsageKey Of(const std::string& name, bool staged, bool temporary);
  static UsageKey Of(const ShardTable& table) {
    return Of(table.name(), table.is_staged(), table.temporary);
  }

  UsageKey Published() const { return {name, /*staged=*/false, temporary}; }

  std::string name;
  bool staged;
  bool temporary;
};

// Adds up the bytes, or the number, of one namespace's tables. It is not thread-safe.
class Usage {
 public:
  void Add(const UsageKey& key, int64_t amount);

  int64_t total() const;
  int64_t total_without_staged() const;
  // Returns what the tables of that key may add before that counts as growth.
  int64_t Uncounted(const UsageKey& key) const;

 private:
  // The amount of each kind of table, with the two that are not staged first.
  absl::flat_hash_map<std::string, std::array<int64_t, 4>> by_name_;
};

// Returns how many rows a dense table may gain on this shard, which is one of `shards`. A write
// that has several tables passes as `pending_bytes` what it has added to the earlier ones.
//
// The coordinator notices within a moment that a namespace is full. Until then, each shard keeps to
// its own share of the quota, with an allowance for the chance by which ids fall on the shards.
int64_t RoomForRows(const Catalog& catalog, const ShardTable& table, int shards,
                    int64_t pending_bytes = 0);

}  // namespace rowbank::server
