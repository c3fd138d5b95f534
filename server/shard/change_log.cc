#include "server/shard/change_log.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/ids.h"
#include "core/random.h"
#include "core/status.h"
#include "rowbank/v1/change_shards.pb.h"
#include "server/catalog/stored.h"

namespace rowbank::server {
namespace {

static_assert(sizeof(ChangeRange) == 32);

// A block then fits a slot of the cache, unless one long key takes more.
constexpr size_t kBlockBytes = 8000;
constexpr size_t kBlocksTrimmedAtOnce = 1024;
// The filter takes this share of the row cache.
constexpr size_t kCacheOverFilter = 32;

storage::Key RangeKey(uint32_t generation) { return {generation, storage::Kind::kChangeState}; }

void PutRange(storage::Batch& batch, uint32_t generation, const ChangeRange& range) {
  std::memcpy(batch.Put(RangeKey(generation), sizeof(range)), &range, sizeof(range));
}

// Returns the string keys, if any, of rows that are about to be deleted and so not worth caching.
absl::StatusOr<std::vector<std::string>> PeekNames(const storage::Store& store,
                                                   const ShardTable& table,
                                                   std::span<const int64_t> ids) {
  std::vector<std::string> keys(table.has_keys() ? ids.size() : 0);
  if (keys.empty()) return keys;
  const std::vector<storage::Key> places = table.KeysFor(storage::Kind::kKey, ids);
  RB_RETURN_IF_ERROR(store.Peek(
      places, [&](size_t i, std::optional<std::string_view> key) { keys[i] = key.value_or(""); }));
  return keys;
}

}  // namespace

absl::Duration ChangesKeptFor(const ShardTable& table) {
  if (table.is_staged() || table.spec.pattern) return absl::ZeroDuration();
  return absl::Seconds(table.live()->keep_changes_seconds);
}

// What one batch adds to one table's list.
struct ChangeLog::Addition {
  const ShardTable* table;
  std::vector<int64_t> changed = {};
  std::vector<int64_t> deleted = {};
  ChangeRange range = {};  // Afterwards.
};

void ChangeLog::DropFilter() {
  if (filter_ == nullptr) return;
  filter_ = nullptr;
  store_.ChargeCache(-charged_bytes_);
}

absl::Status ChangeLog::Load(const Catalog& catalog) {
  unlisted_through_ = store_.committed().position;
  std::vector<storage::Key> keys;
  for (const std::shared_ptr<ShardTable>& table : catalog.All()) {
    keys.push_back(RangeKey(table->generation));
  }
  bool damaged = false;
  RB_RETURN_IF_ERROR(store_.Peek(keys, [&](size_t i, std::optional<std::string_view> value) {
    if (!value) return;
    ChangeRange& range = lists_[keys[i].table].range;
    value->copy(reinterpret_cast<char*>(&range), sizeof(range));
    damaged |=
        value->size() != sizeof(range) || std::max(range.first, range.kept_from) > range.next;
  }));
  if (!damaged) return absl::OkStatus();
  return absl::DataLossError("a list of changes in " + store_.directory() + " is damaged");
}

absl::Status ChangeLog::Write(storage::Batch& batch, std::span<const ShardTable* const> tables,
                              absl::Time now, const storage::WriteOptions& options) {
  if (tables.empty()) return journal_.Write(batch, options);
  std::vector<Addition> additions;
  for (const ShardTable* const table : tables) additions.push_back({table});

  const auto generation_of = [](const Addition& one) { return one.table->generation; };
  auto own = additions.end();
  uint32_t generation = 0;
  for (size_t i = 0; i < batch.count(); ++i) {
    const storage::Batch::Entry& entry = batch.entry(i);
    if (entry.kind != storage::Kind::kRow) continue;
    if (std::exchange(generation, entry.table) != entry.table) {
      own = std::ranges::find(additions, generation, generation_of);
    }
    if (own == additions.end()) continue;
    (entry.op == storage::Batch::Op::kPut ? own->changed : own->deleted).push_back(entry.id);
  }
  std::erase_if(additions,
                [](const Addition& one) { return one.changed.empty() && one.deleted.empty(); });

  absl::Status status;
  for (Addition& addition : additions) status.Update(Add(addition, now, batch));
  if (status.ok()) status = journal_.Write(batch, options);
  for (const Addition& addition : additions) {
    List& list = lists_[addition.table->generation];
    ++list.writes;
    if (status.ok()) {
      list.range = addition.range;
      list.last_write = store_.committed().position;
    } else {
      list.salt = RandomId();  // The filter has ids that no block has.
    }
  }
  return status;
}

absl::Status ChangeLog::Add(Addition& addition, absl::Time now, storage::Batch& batch) {
  const uint32_t generation = addition.table->generation;
  const List& list = lists_[generation];
  if (filter_ == nullptr) {
    charged_bytes_ = static_cast<ptrdiff_t>(store_.cache_capacity() / kCacheOverFilter);
    store_.ChargeCache(charged_bytes_);
    filter_ = std::make_unique<ChangeFilter>(charged_bytes_);
  }
  // Deletes are always listed, since nothing else tells their keys.
  filter_->KeepNew(generation, list.salt, addition.changed);
  RB_ASSIGN_OR_RETURN(std::vector<std::string> keys,
                      PeekNames(store_, *addition.table, addition.deleted));

  ChangeRange& range = addition.range = list.range;
  v1::ChangeBlock block;
  const auto put_block = [&] {
    block.set_mark(range.mark);
    block.set_unix_ms(absl::ToUnixMillis(now));
    Put(batch, ChangeBlockKey(generation, range.next++), block);
    range.mark = static_cast<uint32_t>(Mix64(list.salt + range.mark));
    block.Clear();
  };
  for (std::span<const int64_t> rest = addition.changed; !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), kBlockBytes / sizeof(int64_t)));
    rest = rest.subspan(some.size());
    block.mutable_changed()->Add(some.begin(), some.end());
    put_block();
  }
  size_t bytes = 0;
  for (size_t i = 0; i < addition.deleted.size(); ++i) {
    const size_t more = sizeof(int64_t) + (keys.empty() ? 0 : 4 + keys[i].size());
    if (bytes > 0 && bytes + more > kBlockBytes) {
      put_block();
      bytes = 0;
    }
    bytes += more;
    block.add_deleted(addition.deleted[i]);
    if (!keys.empty()) block.add_deleted_keys(std::move(keys[i]));
  }
  if (bytes > 0) put_block();
  if (range.next != list.range.next) PutRange(batch, generation, range);
  return absl::OkStatus();
}

// This goes before the change in the log, so no crash leaves the change without it.
absl::Status ChangeLog::Prepare(const Catalog& catalog, const v1::CatalogChange& change) {
  if (change.altered().spec().keep_changes_seconds() == 0) return absl::OkStatus();
  const std::shared_ptr<ShardTable> table = catalog.Find(change.altered().generation());
  if (table == nullptr || KeepsChanges(*table)) return absl::OkStatus();
  List& list = lists_[table->generation];
  ChangeRange range = list.range;
  range.kept_from = ++range.next;
  storage::Batch batch;
  PutRange(batch, table->generation, range);
  RB_RETURN_IF_ERROR(journal_.Write(batch, {.urgent = true}));
  list.range = range;
  list.last_write = store_.committed().position;
  ++list.writes;
  return absl::OkStatus();
}

void ChangeLog::Seal(uint32_t generation) { lists_[generation].salt = RandomId(); }

ChangeRange ChangeLog::RangeOf(uint32_t generation) const {
  const auto found = lists_.find(generation);
  return found == lists_.end() ? ChangeRange() : found->second.range;
}

std::optional<uint64_t> ChangeLog::WritesToSync(uint32_t generation) const {
  const auto found = lists_.find(generation);
  if (found == lists_.end()) return 1;
  const List& list = found->second;
  return list.durable_writes >= list.writes ? std::nullopt : std::optional(list.writes);
}

uint64_t ChangeLog::LastWriteOf(uint32_t generation) const {
  const auto found = lists_.find(generation);
  return std::max(unlisted_through_, found == lists_.end() ? 0 : found->second.last_write);
}

void ChangeLog::NoteDurable(uint32_t generation, uint64_t writes) {
  List& list = lists_[generation];
  list.durable_writes = std::max(list.durable_writes, writes);
}

std::vector<std::shared_ptr<ShardTable>> ChangeLog::TablesToTrim(const Catalog& catalog) {
  std::vector<std::shared_ptr<ShardTable>> tables;
  bool any_kept = false;
  absl::erase_if(lists_, [&](const auto& pair) {
    const std::shared_ptr<ShardTable> table = catalog.Find(pair.first);
    if (table == nullptr) return true;
    any_kept |= KeepsChanges(*table);
    if (pair.second.range.first < pair.second.range.next) tables.push_back(table);
    return false;
  });
  if (!any_kept) DropFilter();
  return tables;
}

absl::StatusOr<bool> ChangeLog::Trim(uint32_t generation, uint64_t end) {
  List& list = lists_[generation];
  ChangeRange range = list.range;
  storage::Batch batch;
  while (range.first < end && batch.count() < kBlocksTrimmedAtOnce) {
    batch.Delete(ChangeBlockKey(generation, range.first++));
  }
  if (batch.count() == 0) return false;
  PutRange(batch, generation, range);
  RB_RETURN_IF_ERROR(journal_.Write(batch));
  list.range = range;
  return range.first < end;
}

}  // namespace rowbank::server
