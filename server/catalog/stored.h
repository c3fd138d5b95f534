// The keys under which a shard stores its rows and the messages of stored.proto.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"
#include "storage/batch.h"
#include "storage/key.h"
#include "storage/store.h"

namespace rowbank::server {

inline constexpr storage::Key kCatalogKey = {0, storage::Kind::kShardState, 0};
inline constexpr storage::Key kClientsKey = {0, storage::Kind::kShardState, 1};

// These keys begin with the table's generation, so dropping the table deletes their values.
inline storage::Key CatalogEntryKey(uint32_t generation) {
  return {generation, storage::Kind::kCatalogEntry};
}
inline storage::Key TableStateKey(uint32_t generation) {
  return {generation, storage::Kind::kTableState};
}
inline storage::Key RowKey(uint32_t generation, int64_t id) {
  return {generation, storage::Kind::kRow, id};
}
// A row's name is its string key. It is put and deleted in the same batch as the row.
inline storage::Key NameKey(uint32_t generation, int64_t id) {
  return {generation, storage::Kind::kKey, id};
}
inline storage::Key ClientKey(uint64_t client) {
  return {0, storage::Kind::kClient, static_cast<int64_t>(client)};
}
inline storage::Key SnapshotKey(uint64_t id) {
  return {0, storage::Kind::kSnapshot, static_cast<int64_t>(id)};
}

// Returns whether the key has a value. If not, `message` is left alone.
absl::StatusOr<bool> Load(storage::Store& store, const storage::Key& key,
                          google::protobuf::MessageLite& message);

void Put(storage::Batch& batch, const storage::Key& key,
         const google::protobuf::MessageLite& message);

}  // namespace rowbank::server
