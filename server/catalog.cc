#include "server/catalog.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/stored.h"
#include "stored.pb.h"

namespace rowbank::server {
namespace {

absl::StatusOr<std::shared_ptr<ShardTable>> MakeTable(const v1::CatalogEntry& entry) {
  RB_ASSIGN_OR_RETURN(const TableSpec spec, wire::FromProto(entry.spec()));
  return std::make_shared<ShardTable>(entry.id(), entry.generation(), WithSeed(spec));
}

}  // namespace

v1::CatalogEntry ShardTable::ToEntry() const {
  v1::CatalogEntry entry;
  entry.set_id(id);
  entry.set_generation(generation);
  *entry.mutable_spec() = wire::ToProto(spec);
  return entry;
}

absl::Status Catalog::Load() {
  stored::Catalog catalog;
  RB_RETURN_IF_ERROR(server::Load(store_, kCatalogKey, catalog).status());
  const absl::MutexLock lock(&mutex_);
  last_generation_ = catalog.last_generation();
  last_change_ = catalog.last_change();
  for (const uint32_t generation : catalog.generations()) {
    v1::CatalogEntry entry;
    RB_ASSIGN_OR_RETURN(const bool found, server::Load(store_, CatalogEntryKey(generation), entry));
    if (!found) return absl::DataLossError("a table is missing from " + store_.directory());
    stored::TableState state;
    RB_RETURN_IF_ERROR(server::Load(store_, TableStateKey(generation), state).status());
    RB_ASSIGN_OR_RETURN(std::shared_ptr<ShardTable> table, MakeTable(entry));
    table->rows_stored = state.rows_stored();
    table->step = state.step();
    tables_[generation] = std::move(table);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<ShardTable>> Catalog::Find(const v1::TableRef& ref) const {
  std::shared_ptr<ShardTable> table = Find(ref.generation());
  if (table == nullptr && ref.generation() > last_generation()) {
    return absl::NotFoundError(absl::StrFormat("table %s is unknown to the shard in %s",
                                               Quoted(ref.name()), store_.directory()));
  }
  if (table == nullptr || table->id != ref.id()) return wire::StaleTableError(ref.name());
  if (ref.dim() != table->spec.dim) {
    return absl::InvalidArgumentError(
        absl::StrFormat("table %s: wrong shape: its dim is %d, not %d", Quoted(table->spec.name),
                        table->spec.dim, ref.dim()));
  }
  return table;
}

std::shared_ptr<ShardTable> Catalog::Find(uint32_t generation) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = tables_.find(generation);
  return found == tables_.end() ? nullptr : found->second;
}

std::shared_ptr<ShardTable> Catalog::FindByName(std::string_view name) const {
  const absl::ReaderMutexLock lock(&mutex_);
  for (const auto& [generation, table] : tables_) {
    if (table->spec.name == name) return table;
  }
  return nullptr;
}

std::vector<std::shared_ptr<ShardTable>> Catalog::All() const {
  std::vector<std::shared_ptr<ShardTable>> all;
  const absl::ReaderMutexLock lock(&mutex_);
  all.reserve(tables_.size());
  for (const auto& [generation, table] : tables_) all.push_back(table);
  std::ranges::sort(all, [](const auto& a, const auto& b) { return a->spec.name < b->spec.name; });
  return all;
}

size_t Catalog::size() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return tables_.size();
}

uint32_t Catalog::last_generation() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return last_generation_;
}

v1::CatalogChange Catalog::last_change() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return last_change_;
}

absl::Status Catalog::Apply(const v1::CatalogChange& change) {
  stored::Catalog catalog;
  RB_RETURN_IF_ERROR(server::Load(store_, kCatalogKey, catalog).status());
  const uint64_t version = catalog.last_change().version();
  if (change.version() == version) return absl::OkStatus();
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
    RB_ASSIGN_OR_RETURN(added.emplace_back(), MakeTable(entry));
    generations.Add(entry.generation());
    catalog.set_last_generation(entry.generation());
    Put(batch, CatalogEntryKey(entry.generation()), entry);
  }
  *catalog.mutable_last_change() = change;
  Put(batch, kCatalogKey, catalog);
  RB_ASSIGN_OR_RETURN(const storage::LogCursor cursor,
                      store_.Append(batch, {.sync = true, .urgent = true}));

  {
    const absl::MutexLock lock(&mutex_);
    for (const uint32_t generation : change.dropped()) {
      tables_.extract(generation).mapped()->dropped = true;
    }
    for (const std::shared_ptr<ShardTable>& table : added) tables_[table->generation] = table;
    last_generation_ = catalog.last_generation();
    last_change_ = change;
  }
  for (const std::shared_ptr<ShardTable>& table : added) store_.NoteEmpty(table->generation);
  store_.Commit(batch, cursor);
  return absl::OkStatus();
}

}  // namespace rowbank::server
