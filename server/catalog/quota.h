// What a namespace's quota of bytes counts, and how much room it leaves on one shard.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "rowbank/spec.h"
#include "server/catalog/catalog.h"

namespace rowbank::server {

// Returns the size of a table's rows with their state. A sparse variable counts its whole pattern,
// however many of its rows are stored yet, and each of `shards` gets an equal part of that.
int64_t StoredBytes(const TableSpec& spec, int64_t rows_stored, int shards = 1);

// Adds up the tables of one namespace. A staged table is to replace the live one of its name, so it
// counts only by what it exceeds that one. It is not thread-safe.
class Usage {
 public:
  void Add(const std::string& name, bool staged, int64_t bytes);

  int64_t bytes() const;
  int64_t live_bytes() const;
  // Returns what the staged tables of that name may add before that counts as growth.
  int64_t Replaceable(const std::string& name) const;

 private:
  struct Sizes {
    int64_t live = 0;
    int64_t staged = 0;
  };

  absl::flat_hash_map<std::string, Sizes> by_name_;
};

// Returns how many rows a dense table may gain on this shard, which is one of `shards`. A write
// that has several tables passes as `pending_bytes` what it has added to the earlier ones.
//
// The coordinator notices within a moment that a namespace is full. Until then, each shard keeps to
// its own share of the quota, with an allowance for the chance by which ids fall on the shards.
int64_t RoomForRows(const Catalog& catalog, const ShardTable& table, int shards,
                    int64_t pending_bytes = 0);

}  // namespace rowbank::server
