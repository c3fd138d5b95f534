// The names of a string table's rows. A name is a value of its own beside its row, and is put and
// deleted in the same batch, so a row is stored exactly if its name is.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/catalog/catalog.h"
#include "storage/batch.h"
#include "storage/store.h"

namespace rowbank::server {

using StoredKeys = std::vector<std::optional<std::string>>;

inline storage::Key NameKey(uint32_t generation, int64_t id) {
  return {generation, storage::Kind::kKey, id};
}

inline bool HasKeys(const ShardTable& table) { return table.spec.keys == KeyType::kString; }

// For whoever deletes a row, in the same batch.
inline void EraseKey(const ShardTable& table, int64_t id, storage::Batch& batch) {
  if (HasKeys(table)) batch.Delete(NameKey(table.generation, id));
}

// The name of each id's row as it is now, or nothing where no row is stored. It reads through the
// cache.
absl::StatusOr<StoredKeys> ReadKeys(storage::Store& store, const ShardTable& table,
                                    std::span<const int64_t> ids);

// The same as Store::ScanCheckpoint sees it, for rising ids. It passes every name from the first id
// to the last, and evicts nothing. After `max_bytes` of names it stops, and returns fewer.
absl::StatusOr<StoredKeys> ScanKeys(storage::Store& store, const ShardTable& table,
                                    std::span<const int64_t> ids, size_t max_bytes = SIZE_MAX);

// InvalidArgument if the row of one of the keys is stored under another.
absl::Status CheckKeys(storage::Store& store, const ShardTable& table,
                       std::span<const std::string_view> keys);

}  // namespace rowbank::server
