// The tables that one shard knows.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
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
#include "server/catalog/shared_specs.h"
#include "server/catalog/stored.pb.h"
#include "server/catalog/table_clock.h"

namespace rowbank::server {

// One shard's part of a table. The catalog and the calls in progress share ownership of it. Any
// thread may read it. Only the shard's writer changes it, except for rows_swept and
// pattern_checkpointed.
struct ShardTable {
  // A staged table (a draft, in v1::CatalogEntry) is being filled and cannot be found by name. If
  // it may have lost rows in a restart it is stranded: it can then only be dropped, or be published
  // by a change that was decided before the restart.
  enum class Stage { kStaged, kStranded, kPublished };

  // About what one takes, with its places in the catalog and the cache. Its spec is shared.
  static constexpr ptrdiff_t kBytes = 272;

  ShardTable(uint64_t id, uint32_t generation, TableSpec spec)
      : ShardTable(ShareSpec(id, std::move(spec)), id, generation) {}

  // A clock that `state` does not have starts at the wall clock's time.
  static absl::StatusOr<std::shared_ptr<ShardTable>> FromEntry(const v1::CatalogEntry& entry,
                                                               const stored::TableState& state,
                                                               const Moment& now);
  v1::CatalogEntry ToEntry() const;
  bool is_staged() const { return stage != Stage::kPublished; }
  bool has_keys() const { return spec.keys == KeyType::kString; }
  // Returns the store's key for each id.
  std::vector<storage::Key> KeysFor(storage::Kind kind, std::span<const int64_t> ids) const;

  // Puts the table's name before the message of an error.
  absl::Status Annotate(const absl::Status& status) const;
  // A reader for whom this succeeds after reading has read real rows.
  absl::Status CheckNotDropped() const;

  // Returns the spec with its latest alteration.
  std::shared_ptr<const TableSpec> live() const;
  void SetLive(TableSpec altered);

  // Returns the time by the table's own clock, which its rows' write times go by.
  absl::Time Time(const Moment& now) const;
  // Sets the clock. It then runs or stands, as the live spec and the stage require.
  void SetTime(absl::Time time, const Moment& now);

  const uint64_t id;
  const uint32_t generation;
  // The seed is always set. Fields that an Alteration can change are out of date: see live().
  const TableSpec& spec;
  const RowLayout layout;
  std::atomic<int64_t> row_limit;  // Mirrors live()->rows, and is 0 for an open table.
  bool temporary = false;          // It is set before the table is shared.
  std::atomic<Stage> stage = Stage::kPublished;
  std::atomic<bool> settling = false;  // As in v1::CatalogEntry.
  std::atomic<bool> dropped = false;   // It is set before the rows are deleted.
  // These six mirror stored::TableState.
  std::atomic<int64_t> rows_stored = 0;
  std::atomic<int64_t> step = 0;
  std::atomic<uint64_t> held_by = 0;
  std::atomic<int64_t> saved_clock_ms = 0;
  std::atomic<bool> marked = false;
  std::atomic<bool> clock_loaded = false;
  // Counts the expired rows that were deleted since their space was last reclaimed.
  std::atomic<int64_t> rows_swept = 0;
  // True once a checkpoint is known to hold the whole pattern of a sparse variable.
  std::atomic<bool> pattern_checkpointed = false;

 private:
  ShardTable(const std::shared_ptr<const TableSpec>& spec, uint64_t id, uint32_t generation)
      : id(id),
        generation(generation),
        spec(*spec),
        layout(*spec),
        row_limit(spec->rows.value_or(0)),
        first_spec_(spec),
        live_(spec) {}

  const std::shared_ptr<const TableSpec> first_spec_;  // Keeps `spec` alive.
  mutable absl::Mutex mutex_;
  std::shared_ptr<const TableSpec> live_ ABSL_GUARDED_BY(mutex_);
  TableClock clock_ ABSL_GUARDED_BY(mutex_);
};

// Records in `state` that the clock of a table with this spec shows `time`.
void StoreClock(const TableSpec& spec, absl::Time time, const Moment& now,
                stored::TableState& state);

// No write depends on a change of snapshots, so writes go on while it is synced. Under load that
// sync writes the whole log, and can take seconds.
inline bool ChangesSnapshots(const v1::CatalogChange& change) {
  return change.has_added_snapshot() || !change.dropped_snapshots().empty();
}

// One shard's copy of the list of tables and snapshots, which it keeps in the shard's store. The
// journal must outlive it. Thread-safe, but only the shard's writer may call Apply.
class Catalog {
 public:
  explicit Catalog(Journal& journal) : journal_(journal), store_(journal.store()) {}
  ~Catalog() { store_.ChargeCache(-charged_bytes_); }

  // Reads the catalog from the store. Staged tables up to the given generation become stranded.
  absl::Status Load(uint32_t stranded_through, const Moment& now);

  // Returns NotFound if the table is gone, FailedPrecondition if it is stranded or a snapshot's,
  // and InvalidArgument if `ref` has the wrong dimension. The second form also checks the spec.
  absl::StatusOr<std::shared_ptr<ShardTable>> Find(const v1::TableRef& ref) const;
  absl::StatusOr<std::shared_ptr<ShardTable>> Find(const v1::TableRef& ref,
                                                   absl::Status (*check)(const TableSpec&)) const;
  // These two return null if there is no such table. A name never finds a staged table.
  std::shared_ptr<ShardTable> Find(uint32_t generation) const;
  std::shared_ptr<ShardTable> FindByName(std::string_view name) const;
  // Returns the published tables, in the order of their names.
  std::vector<std::shared_ptr<ShardTable>> All() const;
  std::vector<std::shared_ptr<ShardTable>> StagedTables() const { return Select(/*staged=*/true); }
  // Returns those that have a term in seconds, in no order.
  std::vector<std::shared_ptr<ShardTable>> TablesWithTerms() const;

  // Returns Unavailable while a staged table holds the table in order to replace it, unless that
  // one's id is `holder` or `result`.
  absl::Status CheckNotHeld(const ShardTable& table, uint64_t holder = 0,
                            uint64_t result = 0) const;

  // Returns the snapshots, oldest first.
  std::vector<v1::SnapshotEntry> Snapshots() const;
  bool HasSnapshot(uint64_t id) const;
  std::optional<v1::SnapshotEntry> FindSnapshot(uint64_t id) const;

  uint32_t last_generation() const;
  v1::CatalogChange last_change() const;

  // Applies the next change durably, and ignores a repeat of the last one. Any other version means
  // that this shard or shard 0 has been restored from an older copy, which is DataLoss.
  absl::Status Apply(const v1::CatalogChange& change, const Moment& now);

  // Makes the rows of these staged tables durable. Fails if one is gone or stranded.
  absl::Status SyncStaged(std::span<const uint32_t> generations) const;

 private:
  std::vector<std::shared_ptr<ShardTable>> Select(bool staged) const;
  // Takes the memory of the tables and the snapshots out of the store's cache.
  void ChargeCache() ABSL_LOCKS_EXCLUDED(mutex_);

  Journal& journal_;
  storage::Store& store_;
  ptrdiff_t charged_bytes_ = 0;  // Only the writer uses it.
  bool synced_ = false;          // The last change is known to be on disk. Only the writer uses it.
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint32_t, std::shared_ptr<ShardTable>> tables_ ABSL_GUARDED_BY(mutex_);
  std::vector<v1::SnapshotEntry> snapshots_ ABSL_GUARDED_BY(mutex_);
  uint32_t last_generation_ ABSL_GUARDED_BY(mutex_) = 0;
  v1::CatalogChange last_change_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
