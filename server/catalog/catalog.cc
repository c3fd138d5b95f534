#include "server/catalog/catalog.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/catalog/stored.h"
#include "storage/walk.h"

namespace rowbank::server {
namespace {

using Stage = ShardTable::Stage;

absl::Status StrandedError(const ShardTable& table) {
  return table.Annotate(absl::FailedPreconditionError(
      "a server restarted while it was being filled, so it was given up and nothing has changed: "
      "try again"));
}

absl::Status ChangeSnapshots(const v1::CatalogChange& change, stored::Catalog& catalog,
                             storage::Batch& batch) {
  auto& ids = *catalog.mutable_snapshots();
  for (const uint64_t id : change.dropped_snapshots()) {
    const auto found = std::ranges::find(ids, id);
    if (found == ids.end()) return absl::InvalidArgumentError("no such snapshot to delete");
    ids.erase(found);
    batch.Delete(SnapshotKey(id));
  }
  if (!change.has_added_snapshot()) return absl::OkStatus();
  const uint64_t id = change.added_snapshot().info().id();
  if (std::ranges::count(ids, id) > 0) return absl::InvalidArgumentError("the snapshot exists");
  ids.Add(id);
  Put(batch, SnapshotKey(id), change.added_snapshot());
  return absl::OkStatus();
}

void ChangeQuota(const v1::NamespaceQuota& changed, stored::Catalog& catalog) {
  auto& quotas = *catalog.mutable_quotas();
  const auto old = std::ranges::find(quotas, changed.namespace_(), &v1::NamespaceQuota::namespace_);
  if (old != quotas.end()) quotas.erase(old);
  if (changed.quota().ByteSizeLong() > 0) *quotas.Add() = changed;
}

// Adds the change to `batch`, and returns the table's new spec.
absl::StatusOr<TableSpec> AlterTable(const v1::CatalogChange& change, const ShardTable* table,
                                     const Moment& now, storage::Store& store,
                                     storage::Batch& batch) {
  if (table == nullptr || table->is_staged() || !change.dropped().empty()) {
    return absl::InvalidArgumentError("no such table to alter");
  }
  RB_ASSIGN_OR_RETURN(TableSpec spec, wire::FromProto(change.altered().spec()));
  spec.seed = table->spec.seed;
  Put(batch, CatalogEntryKey(table->generation), change.altered());
  stored::TableState state;
  RB_RETURN_IF_ERROR(Load(store, TableStateKey(table->generation), state).status());
  state.set_step(std::max(state.step(), change.altered_step()));
  StoreClock(spec, table->Time(now), now, state);
  Put(batch, TableStateKey(table->generation), state);
  return spec;
}

// A table of 0.1.0 has no clock, and may have been frozen or stopped for any time. So its clock
// goes on from its last write. That is found among some of the rows, which can only make them last
// longer.
absl::StatusOr<absl::Time> LastWriteTime(storage::Store& store, uint32_t generation) {
  uint32_t last = 0;
  const auto visit = [&](const storage::WalkedValue& row) {
    RowHeader header;
    row.head.copy(reinterpret_cast<char*>(&header), sizeof(header));
    last = std::max(last, header.write_time);
  };
  const storage::WalkOptions options = {
      .table = generation, .bytes_wanted = sizeof(RowHeader), .time_limit = absl::Milliseconds(50)};
  RB_RETURN_IF_ERROR(storage::WalkPage(store, options, INT64_MIN, visit).status());
  return absl::FromUnixSeconds(last);
}

}  // namespace

absl::Status Catalog::Load(uint32_t stranded_through, const Moment& now) {
  stored::Catalog catalog;
  RB_RETURN_IF_ERROR(server::Load(store_, kCatalogKey, catalog).status());
  absl::ReleasableMutexLock lock(&mutex_);
  last_generation_ = catalog.last_generation();
  last_change_ = catalog.last_change();
  TakeQuotas(catalog);
  for (const uint32_t generation : catalog.generations()) {
    v1::CatalogEntry entry;
    RB_ASSIGN_OR_RETURN(const bool found, server::Load(store_, CatalogEntryKey(generation), entry));
    if (!found) return absl::DataLossError("a table is missing from " + store_.directory());
    stored::TableState state;
    RB_RETURN_IF_ERROR(server::Load(store_, TableStateKey(generation), state).status());
    RB_ASSIGN_OR_RETURN(std::shared_ptr<ShardTable> table,
                        ShardTable::FromEntry(entry, state, now));
    if (table->spec.expire_after_seconds > 0 && !state.has_clock_ms() && table->rows_stored > 0) {
      RB_ASSIGN_OR_RETURN(const absl::Time last_write, LastWriteTime(store_, generation));
      table->SetTime(last_write, now);
    }
    if (table->is_staged() && generation <= stranded_through) table->stage = Stage::kStranded;
    tables_[generation] = std::move(table);
  }
  for (const uint64_t id : catalog.snapshots()) {
    RB_ASSIGN_OR_RETURN(const bool found,
                        server::Load(store_, SnapshotKey(id), snapshots_.emplace_back()));
    if (!found) return absl::DataLossError("a snapshot is missing from " + store_.directory());
  }
  lock.Release();
  ChargeCache();
  return absl::OkStatus();
}

void Catalog::ChargeCache() {
  constexpr ptrdiff_t kSnapshotBytes = 384;
  mutex_.ReaderLock();
  const ptrdiff_t bytes =
      std::ssize(tables_) * ShardTable::kBytes + std::ssize(snapshots_) * kSnapshotBytes;
  mutex_.ReaderUnlock();
  store_.ChargeCache(bytes - std::exchange(charged_bytes_, bytes));
}

absl::StatusOr<std::shared_ptr<ShardTable>> Catalog::Find(const v1::TableRef& ref) const {
  RB_ASSIGN_OR_RETURN(std::shared_ptr<ShardTable> table, FindUnderAnyName(ref));
  RB_RETURN_IF_ERROR(table->CheckName(ref.name()));
  return table;
}

absl::StatusOr<std::shared_ptr<ShardTable>> Catalog::FindUnderAnyName(
    const v1::TableRef& ref) const {
  if (ref.snapshot() != 0) return wire::ReadOnlyError(ref.name());
  std::shared_ptr<ShardTable> table = Find(ref.namespace_(), ref.generation());
  if (table == nullptr || table->id != ref.id()) return wire::StaleTableError(ref.name());
  if (table->stage == Stage::kStranded) return StrandedError(*table);
  if (ref.dim() != table->spec.dim) {
    return table->Annotate(absl::InvalidArgumentError(
        absl::StrFormat("wrong shape: its dim is %d, not %d", table->spec.dim, ref.dim())));
  }
  return table;
}

absl::StatusOr<std::shared_ptr<ShardTable>> Catalog::Find(
    const v1::TableRef& ref, absl::Status (*check)(const TableSpec&)) const {
  RB_ASSIGN_OR_RETURN(std::shared_ptr<ShardTable> table, Find(ref));
  RB_RETURN_IF_ERROR(check(*table->live()));
  return table;
}

std::shared_ptr<ShardTable> Catalog::Find(uint32_t generation) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = tables_.find(generation);
  return found == tables_.end() ? nullptr : found->second;
}

std::shared_ptr<ShardTable> Catalog::Find(const std::string& ns, uint32_t generation) const {
  std::shared_ptr<ShardTable> table = Find(generation);
  return table != nullptr && table->ns == ns ? std::move(table) : nullptr;
}

std::shared_ptr<ShardTable> Catalog::FindByName(const std::string& ns,
                                                std::string_view name) const {
  const absl::ReaderMutexLock lock(&mutex_);
  for (const auto& [generation, table] : tables_) {
    if (table->ns == ns && !table->is_staged() && table->live()->name == name) return table;
  }
  return nullptr;
}

std::vector<std::shared_ptr<ShardTable>> Catalog::Select(bool staged) const {
  std::vector<std::shared_ptr<ShardTable>> selected;
  const absl::ReaderMutexLock lock(&mutex_);
  for (const auto& [generation, table] : tables_) {
    if (table->is_staged() == staged) selected.push_back(table);
  }
  return selected;
}

std::vector<std::shared_ptr<ShardTable>> Catalog::All() const {
  std::vector<std::shared_ptr<ShardTable>> all = Select(/*staged=*/false);
  // Each name is read once, since a rename may come at any moment.
  std::multimap<std::pair<std::string, std::string>, std::shared_ptr<ShardTable>> sorted;
  for (const auto& table : all) sorted.emplace(std::pair(table->ns, table->name()), table);
  std::ranges::transform(sorted, all.begin(), [](const auto& pair) { return pair.second; });
  return all;
}

std::vector<std::shared_ptr<ShardTable>> Catalog::TablesIn(
    const std::set<std::string>& namespaces) const {
  std::vector<std::shared_ptr<ShardTable>> selected;
  const absl::ReaderMutexLock lock(&mutex_);
  for (const auto& [generation, table] : tables_) {
    if (namespaces.contains(table->ns)) selected.push_back(table);
  }
  return selected;
}

std::vector<std::shared_ptr<ShardTable>> Catalog::TablesWithTerms() const {
  std::vector<std::shared_ptr<ShardTable>> tables = Select(/*staged=*/false);
  std::erase_if(tables, [](const auto& table) { return table->live()->expire_after_seconds == 0; });
  return tables;
}

absl::Status Catalog::CheckNotHeld(const ShardTable& table, uint64_t holder,
                                   uint64_t result) const {
  const uint64_t held_by = table.held_by;
  if (held_by == 0 || held_by == holder || held_by == result ||
      std::ranges::none_of(TablesIn({table.ns}), [&](const auto& one) {
        return one->is_staged() && one->id == held_by;
      })) {
    return absl::OkStatus();
  }
  return absl::UnavailableError("table " + Quoted(table.name()) + " is being pruned or rebuilt");
}

std::vector<v1::SnapshotEntry> Catalog::Snapshots() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return snapshots_;
}

std::vector<v1::SnapshotEntry> Catalog::SnapshotsIn(const std::string& ns) const {
  std::vector<v1::SnapshotEntry> entries = Snapshots();
  std::erase_if(entries, [&](const v1::SnapshotEntry& entry) { return entry.namespace_() != ns; });
  return entries;
}

bool Catalog::HasSnapshot(uint64_t id) const {
  const absl::ReaderMutexLock lock(&mutex_);
  return std::ranges::any_of(snapshots_, [id](const auto& one) { return one.info().id() == id; });
}

std::optional<v1::SnapshotEntry> Catalog::FindSnapshot(const std::string& ns, uint64_t id) const {
  const absl::ReaderMutexLock lock(&mutex_);
  for (const v1::SnapshotEntry& entry : snapshots_) {
    if (entry.info().id() == id && entry.namespace_() == ns) return entry;
  }
  return std::nullopt;
}

void Catalog::TakeQuotas(const stored::Catalog& catalog) {
  quotas_.clear();
  for (const v1::NamespaceQuota& one : catalog.quotas()) quotas_[one.namespace_()] = one.quota();
}

std::map<std::string, v1::Quota> Catalog::Quotas() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return quotas_;
}

v1::Quota Catalog::QuotaOf(const std::string& ns) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = quotas_.find(ns);
  return found != quotas_.end() ? found->second : v1::Quota();
}

bool Catalog::IsFull(const std::string& ns) const {
  const absl::ReaderMutexLock lock(&mutex_);
  return full_.contains(ns);
}

void Catalog::NoteFull(const v1::ShareUsageRequest& report) {
  const absl::MutexLock lock(&mutex_);
  if (report.catalog_version() != last_change_.version()) return;
  full_ = {report.full().begin(), report.full().end()};
}

uint32_t Catalog::last_generation() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return last_generation_;
}

v1::CatalogChange Catalog::last_change() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return last_change_;
}

absl::Status Catalog::Apply(const v1::CatalogChange& change, const Moment& now) {
  stored::Catalog catalog;
  RB_RETURN_IF_ERROR(server::Load(store_, kCatalogKey, catalog).status());
  const uint64_t version = catalog.last_change().version();
  if (change.version() == version) {
    // The last run may have ended between this change and its sync.
    if (!synced_ && version > 0) RB_RETURN_IF_ERROR(journal_.Sync());
    synced_ = true;
    return absl::OkStatus();
  }
  if (change.version() != version + 1) {
    return absl::DataLossError(absl::StrFormat(
        "the shard in %s has version %d of the catalog, and shard 0 has version %d: one of them "
        "has been put back to an older copy",
        store_.directory(), version, change.version()));
  }

  storage::Batch batch;
  auto& generations = *catalog.mutable_generations();
  for (const uint32_t generation : change.dropped()) {
    const auto found = std::ranges::find(generations, generation);
    if (found == generations.end()) return absl::InvalidArgumentError("no such table to drop");
    generations.erase(found);
    batch.DropTable(generation);
  }
  std::vector<std::shared_ptr<ShardTable>> added;
  for (const v1::CatalogEntry& entry : change.added()) {
    if (entry.generation() <= catalog.last_generation() || entry.generation() == UINT32_MAX) {
      return absl::InvalidArgumentError("a new table needs a new generation");
    }
    RB_ASSIGN_OR_RETURN(added.emplace_back(), ShardTable::FromEntry(entry, {}, now));
    generations.Add(entry.generation());
    catalog.set_last_generation(entry.generation());
    Put(batch, CatalogEntryKey(entry.generation()), entry);
  }
  std::vector<std::shared_ptr<ShardTable>> published;
  for (const uint32_t generation : change.published()) {
    const std::shared_ptr<ShardTable>& table = published.emplace_back(Find(generation));
    if (table == nullptr || std::ranges::count(generations, generation) == 0) {
      return absl::InvalidArgumentError("no such draft to publish");
    }
    v1::CatalogEntry entry = table->ToEntry();
    entry.clear_draft();
    Put(batch, CatalogEntryKey(generation), entry);
  }
  const std::shared_ptr<ShardTable> altered = Find(change.altered().generation());
  TableSpec altered_spec;
  if (change.has_altered()) {
    RB_ASSIGN_OR_RETURN(altered_spec, AlterTable(change, altered.get(), now, store_, batch));
  }
  RB_RETURN_IF_ERROR(ChangeSnapshots(change, catalog, batch));
  if (change.has_quota()) ChangeQuota(change.quota(), catalog);
  *catalog.mutable_last_change() = change;
  Put(batch, kCatalogKey, catalog);
  // Shard::ChangeCatalog syncs a change of snapshots, once it has let writers back in.
  RB_ASSIGN_OR_RETURN(const storage::LogCursor cursor,
                      journal_.Append(batch, {.sync = !ChangesSnapshots(change), .urgent = true}));
  if (!change.added().empty()) KillPoint("create.logged");
  if (!change.dropped().empty()) KillPoint("drop.logged");
  if (!published.empty()) KillPoint("publish.logged");
  if (altered != nullptr) {
    KillPoint("alter.logged");
    altered->step = std::max(altered->step.load(), change.altered_step());
    altered->settling = change.altered().settling();
    altered->SetLive(std::move(altered_spec));
    altered->SetTime(altered->Time(now), now);
  }
  synced_ = true;

  {
    const absl::MutexLock lock(&mutex_);
    for (const uint32_t generation : change.dropped()) {
      const std::shared_ptr<ShardTable> table = std::move(tables_.extract(generation).mapped());
      table->dropped = true;
      full_.erase(table->ns);
    }
    if (change.has_quota()) {
      TakeQuotas(catalog);
      full_.erase(change.quota().namespace_());
    }
    for (const std::shared_ptr<ShardTable>& table : added) tables_[table->generation] = table;
    for (const std::shared_ptr<ShardTable>& table : published) {
      table->stage = Stage::kPublished;
      table->SetTime(table->Time(now), now);
    }
    std::erase_if(snapshots_, [&](const v1::SnapshotEntry& entry) {
      return std::ranges::count(change.dropped_snapshots(), entry.info().id()) > 0;
    });
    if (change.has_added_snapshot()) snapshots_.push_back(change.added_snapshot());
    last_generation_ = catalog.last_generation();
    last_change_ = change;
  }
  for (const std::shared_ptr<ShardTable>& table : added) store_.NoteEmpty(table->generation);
  journal_.Commit(batch, cursor);
  ChargeCache();
  return absl::OkStatus();
}

absl::Status Catalog::SyncStaged(std::span<const uint32_t> generations) const {
  for (const uint32_t generation : generations) {
    const std::shared_ptr<ShardTable> table = Find(generation);
    if (table == nullptr) return absl::InvalidArgumentError("no such draft to seal");
    if (table->stage == Stage::kStranded) return StrandedError(*table);
  }
  if (generations.empty()) return absl::OkStatus();
  KillPoint("publish.sealing");
  return journal_.Sync();
}

}  // namespace rowbank::server
