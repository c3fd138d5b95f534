#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/row_layout.h"
#include "rowbank/spec.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog/shared_specs.h"
#include "server/catalog/stored.pb.h"
#include "server/catalog/table_clock.h"
#include "storage/key.h"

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
  static constexpr ptrdiff_t kBytes = 304;

  ShardTable(uint64_t id, uint32_t generation, TableSpec spec)
      : ShardTable(ShareSpec(id, std::move(spec)), id, generation) {}

  // A clock that `state` does not have starts at the wall clock's time.
  static absl::StatusOr<std::shared_ptr<ShardTable>> FromEntry(const v1::CatalogEntry& entry,
                                                               const stored::TableState& state,
                                                               const Moment& now);
  v1::CatalogEntry ToEntry() const;
  std::string name() const { return live()->name; }
  // Returns wire::RenamedError if a client knows the table by a name that it no longer has.
  absl::Status CheckName(const std::string& known) const;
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
  // The seed is always set. The name, and what an Alteration can change, may be old: see live().
  const TableSpec& spec;
  const RowLayout layout;
  std::atomic<int64_t> row_limit;  // Mirrors live()->rows, and is 0 for an open table.
  std::string ns;                  // This and the next are set before the table is shared.
  bool temporary = false;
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

}  // namespace rowbank::server
