// The tables that one shard knows.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/row_layout.h"
#include "rowbank/spec.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog/journal.h"

namespace rowbank::server {

// One shard's part of a table.
struct ShardTable {
  ShardTable(uint64_t id, uint32_t generation, TableSpec spec)
      : id(id),
        generation(generation),
        spec(std::move(spec)),
        layout(this->spec),
        live_(std::make_shared<TableSpec>(this->spec)) {}

  v1::CatalogEntry ToEntry() const;

  // The spec with its latest alteration. Only the shard's writer sets it.
  std::shared_ptr<const TableSpec> live() const;
  void SetLive(TableSpec altered);

  const uint64_t id;
  const uint32_t generation;
  // With its seed. Whatever an Alteration can change is out of date here: see live().
  const TableSpec spec;
  const RowLayout layout;
  // Only the shard's writer changes these.
  std::atomic<int64_t> rows_stored = 0;
  std::atomic<int64_t> step = 0;
  std::atomic<uint64_t> held_by = 0;  // See stored::TableState.
  // Expired rows deleted since their space was last asked back.
  std::atomic<int64_t> rows_swept = 0;
  // For a sparse variable: a checkpoint is known to hold its whole pattern.
  std::atomic<bool> pattern_checkpointed = false;
  // Set before the rows go. A reader that finds it unset after reading has read real rows.
  std::atomic<bool> dropped = false;
  // See v1::CatalogEntry. A draft that may have lost rows in a restart is stranded: it can only
  // be dropped, or be published by a change that was decided before the restart.
  enum class Stage { kDraft, kStranded, kPublished };
  std::atomic<Stage> stage = Stage::kPublished;
  bool is_draft() const { return stage != Stage::kPublished; }

 private:
  mutable absl::Mutex mutex_;
  std::shared_ptr<const TableSpec> live_ ABSL_GUARDED_BY(mutex_);
};

// Thread-safe, but only the store's writer may call Apply.
class Catalog {
 public:
  explicit Catalog(Journal& journal) : journal_(journal), store_(journal.store()) {}

  // Drafts up to that generation may have lost rows, and are stranded.
  absl::Status Load(uint32_t stranded_through);

  // NotFound if the table is gone, FailedPrecondition if it is a stranded draft, and
  // InvalidArgument if the dimension is not its own.
  absl::StatusOr<std::shared_ptr<ShardTable>> Find(const v1::TableRef& ref) const;
  // These two return null if there is no such table. A name finds no draft.
  std::shared_ptr<ShardTable> Find(uint32_t generation) const;
  std::shared_ptr<ShardTable> FindByName(std::string_view name) const;
  // The published tables, in the order of their names.
  std::vector<std::shared_ptr<ShardTable>> All() const;
  std::vector<std::shared_ptr<ShardTable>> StagedTables() const;

  // Unavailable while a prune holds the table, other than the one of this holder and this draft.
  absl::Status CheckNotPruned(const ShardTable& table, uint64_t holder = 0,
                              uint64_t draft = 0) const;

  // Oldest first.
  std::vector<v1::SnapshotEntry> Snapshots() const;
  bool HasSnapshot(uint64_t id) const;

  uint32_t last_generation() const;
  v1::CatalogChange last_change() const;

  // Takes the next change, durably, and ignores the last one again. Any other means that this
  // shard, or shard 0, has been put back to an older copy: DataLoss.
  absl::Status Apply(const v1::CatalogChange& change);

  // Makes the rows of these drafts durable. Fails if one is gone or stranded.
  absl::Status Seal(std::span<const uint32_t> drafts) const;

 private:
  std::vector<std::shared_ptr<ShardTable>> Select(bool drafts) const;

  Journal& journal_;
  storage::Store& store_;
  bool synced_ = false;  // The last change is known to be on disk. For the store's writer.
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint32_t, std::shared_ptr<ShardTable>> tables_ ABSL_GUARDED_BY(mutex_);
  std::vector<v1::SnapshotEntry> snapshots_ ABSL_GUARDED_BY(mutex_);
  uint32_t last_generation_ ABSL_GUARDED_BY(mutex_) = 0;
  v1::CatalogChange last_change_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
