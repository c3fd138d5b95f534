#include "server/rows/keyed_rows.h"

#include <algorithm>
#include <optional>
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

// A list of changes keeps the key of every deleted row, in the same log record. The weight of a
// delete that gives only ids does not bound those.
absl::Status CheckDeletedKeysFit(const storage::Store& store, const RowChanges& changes) {
  constexpr size_t kKeysAtOnce = 32;
  constexpr size_t kMostBytes = size_t{8} << 20;
  const ShardTable& table = changes.table;
  std::span<const int64_t> ids = changes.rows.ids;
  if (changes.segment.has_keys() || ids.size() * kMaxKeyBytes <= kMostBytes ||
      table.live()->keep_changes_seconds == 0) {
    return absl::OkStatus();
  }
  size_t bytes = 0;
  while (!ids.empty() && bytes <= kMostBytes) {
    const std::span<const int64_t> some = ids.first(std::min(kKeysAtOnce, ids.size()));
    RB_RETURN_IF_ERROR(store.Peek(
        table.KeysFor(storage::Kind::kKey, some),
        [&](size_t, std::optional<std::string_view> key) { bytes += key.value_or("").size(); }));
    ids = ids.subspan(some.size());
  }
  if (bytes <= kMostBytes) return absl::OkStatus();
  return table.Annotate(
      absl::InvalidArgumentError(absl::StrFormat("the string keys of these ids take over %s on one "
                                                 "shard: delete them by key, or fewer at once",
                                                 FormatBytes(kMostBytes))));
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
  RB_RETURN_IF_ERROR(CheckDeletedKeysFit(store, changes));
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
                                    int64_t first_id, size_t max_count, size_t max_bytes) {
  StoredKeys names;
  size_t bytes = 0;
  RB_RETURN_IF_ERROR(store.ScanCheckpoint(NameKey(table.generation, first_id),
                                          [&](const storage::Key& at, std::string_view name) {
                                            names.emplace_back(at.id, name);
                                            bytes += name.size();
                                            return names.size() < max_count && bytes < max_bytes;
                                          }));
  return names;
}

}  // namespace rowbank::server
