#include "server/rows/keyed_rows.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "core/keys.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/key_list.h"
#include "server/catalog/stored.h"

namespace rowbank::server {
namespace {

// How much of a stored key an error message shows. That much stays in the client's record.
constexpr size_t kMaxReportedKeyBytes = 260;

struct NameComparison {
  absl::flat_hash_map<int64_t, std::string_view> unnamed;  // The keys that have no row yet.
  std::vector<bool> collides;                              // Empty while none does.
  v1::Collisions collisions;
};

absl::StatusOr<NameComparison> CompareNames(storage::Store& store, const ShardTable& table,
                                            std::span<const int64_t> ids,
                                            std::span<const std::string_view> keys) {
  const auto places = table.KeysFor(storage::Kind::kKey, ids.first(keys.size()));
  NameComparison compared;
  RB_RETURN_IF_ERROR(store.Read(places, 1, [&](size_t i, std::optional<std::string_view> name) {
    if (!name) {
      compared.unnamed.emplace(ids[i], keys[i]);
    } else if (*name != keys[i]) {
      compared.collides.resize(keys.size());
      compared.collides[i] = true;
      compared.collisions.set_count(compared.collisions.count() + 1);
      compared.collisions.set_id(ids[i]);
      compared.collisions.set_stored_key(std::string(name->substr(0, kMaxReportedKeyBytes)));
    }
  }));
  return compared;
}

// The elements of `all`, `width` at a time, whose group is not left out.
template <typename T>
std::vector<T> Without(const std::vector<bool>& left_out, const T* all, size_t width) {
  std::vector<T> kept;
  for (size_t i = 0; i < left_out.size(); ++i) {
    if (!left_out[i]) kept.insert(kept.end(), all + i * width, all + (i + 1) * width);
  }
  return kept;
}

}  // namespace

absl::StatusOr<std::vector<std::string_view>> KeysOf(const ShardTable& table,
                                                     const v1::Segment& segment,
                                                     std::span<const int64_t> ids) {
  if (!segment.has_keys()) return std::vector<std::string_view>();
  if (!table.has_keys()) return absl::InvalidArgumentError("it has integer ids, not string keys");
  RB_ASSIGN_OR_RETURN(std::vector<std::string_view> keys, wire::KeysIn(segment.keys(), ids.size()));
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].size() > kMaxKeyBytes) return CheckKeySize(keys[i]);
    if (KeyId(keys[i]) != ids[i]) {
      return absl::InvalidArgumentError(
          absl::StrFormat("key %s does not hash to id %d", Quoted(keys[i]), ids[i]));
    }
  }
  return keys;
}

absl::StatusOr<ChangedRows> ComputeKeyedRows(storage::Store& store, const RowChanges& changes,
                                             absl::Time now, storage::Batch& batch) {
  const ShardTable& table = changes.table;
  const v1::KeyList& keys = changes.segment.keys();
  RB_ASSIGN_OR_RETURN(const auto names, wire::KeysIn(keys, keys.sizes_size()));
  RB_ASSIGN_OR_RETURN(NameComparison compared, CompareNames(store, table, changes.rows.ids, names));
  RowChanges allowed = changes;
  std::vector<int64_t> ids;
  std::vector<float> values;
  if (!compared.collides.empty()) {
    ids = Without(compared.collides, changes.rows.ids.data(), 1);
    values = Without(compared.collides, changes.rows.values.data(),
                     changes.kind == v1::WRITE_KIND_DELETE ? 0 : table.spec.dim);
    allowed.rows = {ids, values};
  }

  const size_t first = batch.count();
  RB_ASSIGN_OR_RETURN(ChangedRows changed, ComputeRows(store, allowed, now, batch));
  // Some ids were rejected or not admitted, so the batch tells which names to change.
  for (size_t i = first, end = batch.count(); i < end; ++i) {
    const storage::Batch::Entry entry = batch.entry(i);
    if (entry.kind != storage::Kind::kRow) continue;
    if (entry.op == storage::Batch::Op::kDelete) {
      batch.Delete(NameKey(table.generation, entry.id));
    } else if (const auto found = compared.unnamed.find(entry.id);
               found != compared.unnamed.end()) {
      batch.Put(NameKey(table.generation, entry.id), found->second);
    }
  }
  changed.collisions = std::move(compared.collisions);
  return changed;
}

absl::StatusOr<StoredKeys> ScanKeys(storage::Readable& store, const ShardTable& table,
                                    std::span<const int64_t> ids, size_t max_bytes) {
  StoredKeys names(ids.size());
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

}  // namespace rowbank::server
