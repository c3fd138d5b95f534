#include "server/shard/named_rows.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "core/keys.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/key_list.h"
#include "server/rows/row_keys.h"
#include "server/shard/shard.h"

namespace rowbank::server {
namespace {

// Of a stored key, for an error message. It stays in the client's record.
constexpr size_t kMaxReportedKeyBytes = 260;

struct Survey {
  absl::flat_hash_map<int64_t, std::string_view> unnamed;  // The keys that have no row yet.
  std::vector<bool> collides;                              // Empty while none does.
  v1::Collisions collisions;
};

absl::StatusOr<Survey> SurveyNames(storage::Store& store, const ShardTable& table,
                                   std::span<const int64_t> ids,
                                   std::span<const std::string_view> keys) {
  std::vector<storage::Key> places(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) places[i] = NameKey(table.generation, ids[i]);
  Survey survey;
  RB_RETURN_IF_ERROR(store.Read(places, 1, [&](size_t i, std::optional<std::string_view> name) {
    if (!name) {
      survey.unnamed.emplace(ids[i], keys[i]);
    } else if (*name != keys[i]) {
      survey.collides.resize(keys.size());
      survey.collides[i] = true;
      survey.collisions.set_count(survey.collisions.count() + 1);
      survey.collisions.set_id(ids[i]);
      survey.collisions.set_stored_key(std::string(name->substr(0, kMaxReportedKeyBytes)));
    }
  }));
  return survey;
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
  if (!HasKeys(table)) return absl::InvalidArgumentError("it has integer ids, not string keys");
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

absl::Status CheckWrittenKeys(const ShardTable& table, v1::WriteKind kind,
                              const v1::Segment& segment, std::span<const int64_t> ids) {
  if (HasKeys(table) && !segment.has_keys() && !ids.empty() && kind != v1::WRITE_KIND_DELETE) {
    return absl::InvalidArgumentError("it has string keys, but the write gives only ids");
  }
  return KeysOf(table, segment, ids).status();
}

absl::StatusOr<ChangedRows> ComputeNamedRows(storage::Store& store, const ShardTable& table,
                                             const RowChanges& changes, const v1::KeyList& keys,
                                             storage::Batch& batch) {
  RB_ASSIGN_OR_RETURN(const auto names, wire::KeysIn(keys, keys.sizes_size()));
  RB_ASSIGN_OR_RETURN(Survey survey, SurveyNames(store, table, changes.ids, names));
  RowChanges allowed = changes;
  std::vector<int64_t> ids;
  std::vector<float> values;
  if (!survey.collides.empty()) {
    ids = Without(survey.collides, changes.ids.data(), 1);
    values = Without(survey.collides, changes.values,
                     changes.kind == v1::WRITE_KIND_DELETE ? 0 : table.spec.dim);
    allowed.ids = ids;
    allowed.values = values.data();
  }

  const size_t first = batch.count();
  RB_ASSIGN_OR_RETURN(ChangedRows changed, ComputeRows(store, table, allowed, batch));
  // Not every id has got an entry, and so the batch says which names are due.
  for (size_t i = first, end = batch.count(); i < end; ++i) {
    const storage::Batch::Entry entry = batch.entry(i);
    if (entry.kind != storage::Kind::kRow) continue;
    if (entry.op == storage::Batch::Op::kDelete) {
      EraseKey(table, entry.id, batch);
    } else if (const auto found = survey.unnamed.find(entry.id); found != survey.unnamed.end()) {
      batch.Put(NameKey(table.generation, entry.id), found->second);
    }
  }
  changed.collisions = std::move(survey.collisions);
  return changed;
}

absl::StatusOr<int64_t> NameRows(storage::Store& store, const ShardTable& table, size_t max_bytes,
                                 ScanPage& page) {
  RB_ASSIGN_OR_RETURN(const StoredKeys names, ScanKeys(store, table, page.ids, max_bytes));
  const int64_t last = page.ids[names.size() - 1];
  const size_t dim = table.spec.dim;
  size_t kept = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<std::string>& name = names[i];
    if (!name) continue;
    wire::AddKey(*name, page.keys);
    if (kept != i) {
      page.ids[kept] = page.ids[i];
      std::copy_n(&page.values[i * dim], dim, &page.values[kept * dim]);
    }
    ++kept;
  }
  page.ids.resize(kept);
  page.values.resize(kept * dim);
  return last;
}

}  // namespace rowbank::server
