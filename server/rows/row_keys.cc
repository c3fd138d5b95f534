#include "server/rows/row_keys.h"

#include "core/keys.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::server {

absl::StatusOr<StoredKeys> ReadKeys(storage::Store& store, const ShardTable& table,
                                    std::span<const int64_t> ids) {
  StoredKeys names(ids.size());
  if (!HasKeys(table)) return names;
  std::vector<storage::Key> places(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) places[i] = NameKey(table.generation, ids[i]);
  RB_RETURN_IF_ERROR(store.Read(
      places, 0, [&](size_t i, std::optional<std::string_view> name) { names[i] = name; }));
  return names;
}

absl::StatusOr<StoredKeys> ScanKeys(storage::Store& store, const ShardTable& table,
                                    std::span<const int64_t> ids, size_t max_bytes) {
  StoredKeys names(ids.size());
  if (!HasKeys(table) || ids.empty()) return names;
  size_t next = 0;
  size_t bytes = 0;
  RB_RETURN_IF_ERROR(store.ScanCheckpoint(
      NameKey(table.generation, ids.front()), [&](const storage::Key& at, std::string_view name) {
        for (; next < ids.size() && ids[next] <= at.id; ++next) {
          if (ids[next] != at.id) continue;
          names[next] = name;
          bytes += name.size();
        }
        return next < ids.size() && bytes <= max_bytes;
      }));
  if (bytes > max_bytes) names.resize(next);
  return names;
}

absl::Status CheckKeys(storage::Store& store, const ShardTable& table,
                       std::span<const std::string_view> keys) {
  std::vector<int64_t> ids(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) ids[i] = KeyId(keys[i]);
  RB_ASSIGN_OR_RETURN(const StoredKeys names, ReadKeys(store, table, ids));
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::optional<std::string>& name = names[i];
    if (!name || *name == keys[i]) continue;
    return Prefixed("table " + Quoted(table.spec.name),
                    CollisionError(keys[i], "the stored key", *name));
  }
  return absl::OkStatus();
}

}  // namespace rowbank::server
