#include "server/shard/read.h"

#include <algorithm>
#include <cstring>

#include "core/row_codec.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/key_list.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "server/catalog/stored.h"
#include "server/rows/keyed_rows.h"

namespace rowbank::server {
namespace {

constexpr size_t kScanPageBytes = size_t{512} << 10;
constexpr size_t kPatternPageRows = 32'768;

// Copies a stored row into a page of a scan: whole, or only its values.
class ScanFormat {
 public:
  ScanFormat(const ShardTable& table, bool as_stored, const Moment& now)
      : codec_(table.spec),
        wall_times_(table, now),
        as_stored_(as_stored),
        floats_(as_stored ? table.layout.stored_bytes() / sizeof(float) : table.spec.dim) {}

  size_t floats() const { return floats_; }
  size_t rows_in_page() const {
    return kScanPageBytes / (sizeof(int64_t) + sizeof(float) * floats_);
  }
  void Copy(const char* row, size_t place, ScanPage& page) const {
    float* const out = &page.values[place * floats_];
    if (!as_stored_) return codec_.DecodeValues(row, out);
    std::memcpy(out, row, floats_ * sizeof(float));
    wall_times_.Convert(reinterpret_cast<char*>(out));
  }

 private:
  const RowCodec codec_;
  const WallTimes wall_times_;
  const bool as_stored_;
  const size_t floats_;
};

// Keeps those of the page's first `count` rows whose index `keep` accepts.
void KeepRows(size_t count, size_t dim, absl::FunctionRef<bool(size_t)> keep, ScanPage& page) {
  size_t kept = 0;
  for (size_t i = 0; i < count; ++i) {
    if (!keep(i)) continue;
    if (kept != i) {
      page.ids[kept] = page.ids[i];
      std::copy_n(&page.values[i * dim], dim, &page.values[kept * dim]);
    }
    ++kept;
  }
  page.ids.resize(kept);
  page.values.resize(kept * dim);
}

// Fills an empty page from the last checkpoint, with ids from `first_id` to `last_id` at most.
// Returns the places of the rows that look expired.
absl::StatusOr<std::vector<size_t>> FillPage(storage::Readable& store, const ShardTable& table,
                                             const ScanFormat& format, int64_t first_id,
                                             int64_t last_id, const Expiry& expiry,
                                             ScanPage& page) {
  const size_t max_rows = format.rows_in_page();
  std::vector<size_t> aged;
  absl::Status damage;
  RB_RETURN_IF_ERROR(store.ScanCheckpoint(RowKey(table.generation, first_id),
                                          [&](const storage::Key& key, std::string_view row) {
                                            if (key.id > last_id) return false;
                                            damage = CheckRowSize(table, key.id, row);
                                            if (!damage.ok()) return false;
                                            if (expiry.Covers(&row.front()))
                                              aged.push_back(page.ids.size());
                                            page.ids.push_back(key.id);
                                            page.values.resize(page.ids.size() * format.floats());
                                            format.Copy(&row.front(), page.ids.size() - 1, page);
                                            return page.ids.size() < max_rows;
                                          }));
  RB_RETURN_IF_ERROR(damage);
  return aged;
}

// A row that looks expired may have been written since the checkpoint, so its latest value decides.
absl::Status RefreshOrRemove(const storage::Readable& store, const ShardTable& table,
                             const ScanFormat& format, std::span<const size_t> aged,
                             const Expiry& expiry, ScanPage& page) {
  if (aged.empty()) return absl::OkStatus();
  std::vector<storage::Key> keys(aged.size());
  for (size_t i = 0; i < aged.size(); ++i) keys[i] = RowKey(table.generation, page.ids[aged[i]]);
  std::vector<bool> gone(page.ids.size());
  absl::Status damage;
  RB_RETURN_IF_ERROR(store.Peek(keys, [&](size_t i, std::optional<std::string_view> row) {
    if (row) damage.Update(CheckRowSize(table, keys[i].id, *row));
    gone[aged[i]] = !row || !damage.ok() || expiry.Covers(&row->front());
    if (row && !gone[aged[i]]) format.Copy(&row->front(), aged[i], page);
  }));
  KeepRows(
      gone.size(), format.floats(), [&](size_t i) { return !gone[i]; }, page);
  return damage;
}

// Adds the rows' string keys, and removes the rows that were not there when `names` was read.
void AddStringKeys(const StoredKeys& names, const ScanFormat& format, ScanPage& page) {
  auto name = names.begin();
  const auto add_key = [&](size_t i) {
    while (name != names.end() && name->first < page.ids[i]) ++name;
    if (name == names.end() || name->first != page.ids[i]) return false;
    wire::AddKey(name->second, page.keys);
    return true;
  };
  KeepRows(page.ids.size(), format.floats(), add_key, page);
}

}  // namespace

absl::StatusOr<ReadSource> FindSource(Shard& shard, const v1::TableRef& ref,
                                      ShardSnapshot* snapshot,
                                      absl::Status (*check)(const TableSpec&)) {
  ReadSource source = {nullptr, &shard.store(), shard.moment()};
  if (snapshot == nullptr) {
    RB_ASSIGN_OR_RETURN(source.table, shard.catalog().Find(ref));
  } else {
    source = {nullptr, snapshot, snapshot->moment()};
    RB_ASSIGN_OR_RETURN(source.table, snapshot->Find(ref.generation()));
    if (source.table == nullptr || source.table->spec.dim != ref.dim()) {
      return absl::NotFoundError("the snapshot has no table " + Quoted(ref.name()));
    }
  }
  if (check != nullptr) RB_RETURN_IF_ERROR(check(*source.table->live()));
  return source;
}

absl::Status LookupRows(Shard& shard, const v1::TableRef& ref, std::span<const int64_t> ids,
                        void* out, Dtype dtype, const v1::Segment& segment,
                        ShardSnapshot* snapshot) {
  RB_ASSIGN_OR_RETURN(const ReadSource source, FindSource(shard, ref, snapshot, wire::CheckDense));
  const auto& [table, store, now] = source;
  RB_RETURN_IF_ERROR(shard.CheckIds(*table, ids));
  const absl::StatusOr<std::vector<std::string_view>> keys = KeysOf(*table, segment, ids);
  RB_RETURN_IF_ERROR(table->Annotate(keys.status()));
  RB_RETURN_IF_ERROR(
      ReadRows(*store, *table, ids, out, dtype, *keys, Expiry(*table, table->Time(now))));
  return table->CheckNotDropped();
}

absl::StatusOr<v1::ShardVersion> VersionOfRows(Shard& shard, const v1::TableRef& ref) {
  v1::ShardVersion version;
  if (ref.snapshot() != 0) return version;
  RB_ASSIGN_OR_RETURN(const auto table, shard.catalog().Find(ref, wire::CheckDense));
  if (Expires(*table->live())) return version;
  const storage::StoreVersion stored = shard.store().Version();
  version.set_instance(stored.instance);
  version.set_position(stored.position);
  return version;
}

absl::StatusOr<size_t> LookupChangedRows(Shard& shard, const v1::TableRef& ref,
                                         std::span<const int64_t> ids, char* out, Dtype dtype,
                                         const v1::Segment& segment) {
  RB_ASSIGN_OR_RETURN(const auto table, shard.catalog().Find(ref, wire::CheckDense));
  const absl::StatusOr<std::vector<std::string_view>> keys = KeysOf(*table, segment, ids);
  RB_RETURN_IF_ERROR(table->Annotate(keys.status()));
  // Rows expire without a write.
  const Expiry expiry(*table, table->Time(shard.moment()));
  const v1::ShardVersion& since = segment.changed_since();
  const std::vector<uint32_t> changed =
      shard.store().WrittenSince({expiry.is_active() ? 0 : since.instance(), since.position()},
                                 table->KeysFor(storage::Kind::kRow, ids));

  std::vector<uint8_t> bits(wire::ChangeBitsBytes(ids.size()));
  std::vector<int64_t> changed_ids;
  std::vector<std::string_view> changed_keys;
  changed_ids.reserve(changed.size());
  for (const uint32_t i : changed) {
    bits[i / 8] |= 1 << (i % 8);
    changed_ids.push_back(ids[i]);
    if (!keys->empty()) changed_keys.push_back((*keys)[i]);
  }
  // The others were checked when they were fetched, and a range of ids never shrinks.
  RB_RETURN_IF_ERROR(shard.CheckIds(*table, changed_ids));
  RB_RETURN_IF_ERROR(ReadRows(shard.store(), *table, changed_ids, std::ranges::copy(bits, out).out,
                              dtype, changed_keys, expiry));
  RB_RETURN_IF_ERROR(table->CheckNotDropped());
  return bits.size() + PaddedBytes(dtype, changed.size() * table->spec.dim);
}

absl::StatusOr<ScanPage> ScanStoredRows(Shard& shard, const v1::TableRef& ref,
                                        std::optional<int64_t> after_id, bool as_stored,
                                        ShardSnapshot* snapshot) {
  RB_ASSIGN_OR_RETURN(const ReadSource source, FindSource(shard, ref, snapshot, wire::CheckDense));
  const auto& [table, store, now] = source;
  const ScanFormat format(*table, as_stored, now);
  ScanPage page;
  if (snapshot == nullptr) shard.PrepareScan(/*first_page=*/!after_id);
  // An empty page would end the scan.
  while (page.ids.empty() && after_id != INT64_MAX) {
    const Expiry expiry(*table, table->Time(now));
    const int64_t first_id = after_id ? *after_id + 1 : INT64_MIN;
    // The keys come first, since they may be much longer than the rows, and so end the page.
    StoredKeys names;
    if (table->has_keys()) {
      RB_ASSIGN_OR_RETURN(
          names, ScanKeys(*store, *table, first_id, format.rows_in_page(), kScanPageBytes));
      if (names.empty()) break;
    }
    const int64_t last_id = names.empty() ? INT64_MAX : names.back().first;
    RB_ASSIGN_OR_RETURN(const std::vector<size_t> aged,
                        FillPage(*store, *table, format, first_id, last_id, expiry, page));
    after_id = page.ids.empty() ? last_id : page.ids.back();
    RB_RETURN_IF_ERROR(RefreshOrRemove(*store, *table, format, aged, expiry, page));
    if (table->has_keys()) AddStringKeys(names, format, page);
  }
  RB_RETURN_IF_ERROR(table->CheckNotDropped());
  return page;
}

absl::Status LookupEntries(Shard& shard, const v1::TableRef& ref, v1::EntryField field,
                           const SparseRows& rows, char* out, ShardSnapshot* snapshot) {
  RB_ASSIGN_OR_RETURN(const ReadSource source, FindSource(shard, ref, snapshot, wire::CheckSparse));
  const auto& [table, store, now] = source;
  RB_RETURN_IF_ERROR(shard.CheckIds(*table, rows.ids));
  absl::Status read;
  SparseRows wanted = rows;
  wanted.uncached =
      field == v1::ENTRY_FIELD_VALUES_UNCACHED || field == v1::ENTRY_FIELD_COLUMNS_UNCACHED;
  if (field == v1::ENTRY_FIELD_VALUES || field == v1::ENTRY_FIELD_VALUES_UNCACHED) {
    read = ReadValues(*store, *table, wanted, reinterpret_cast<float*>(out));
  } else if (field == v1::ENTRY_FIELD_COLUMNS || field == v1::ENTRY_FIELD_COLUMNS_UNCACHED) {
    read = ReadColumns(*store, *table, wanted, reinterpret_cast<int32_t*>(out));
  } else if (field == v1::ENTRY_FIELD_LENGTHS &&
             std::ranges::all_of(rows.lengths, [](uint32_t length) { return length == 1; })) {
    read = ReadLengths(*store, *table, rows.ids, reinterpret_cast<uint32_t*>(out));
  } else {
    read = absl::InvalidArgumentError("malformed message: its field does not fit its lengths");
  }
  RB_RETURN_IF_ERROR(table->CheckNotDropped());
  return read;
}

absl::StatusOr<PatternPage> ScanPattern(Shard& shard, const v1::TableRef& ref,
                                        std::optional<int64_t> after_id, ShardSnapshot* snapshot) {
  RB_ASSIGN_OR_RETURN(const ReadSource source, FindSource(shard, ref, snapshot, wire::CheckSparse));
  const auto& [table, store, now] = source;
  if (after_id == INT64_MAX) return PatternPage();
  if (snapshot == nullptr) CheckpointPattern(shard.store(), *table);
  absl::StatusOr<PatternPage> page =
      ListRows(*store, *table, after_id.value_or(-1) + 1, kPatternPageRows, kMaxRowEntries);
  RB_RETURN_IF_ERROR(table->CheckNotDropped());
  return page;
}

}  // namespace rowbank::server
