// A shard's lists of the rows that have changed, one for each table that keeps them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/catalog/catalog.h"

namespace rowbank::server {

class ChangeFilter;

// How long the table keeps its changes. Zero if it keeps none.
absl::Duration ChangesKeptFor(const ShardTable& table);
inline bool KeepsChanges(const ShardTable& table) {
  return ChangesKeptFor(table) > absl::ZeroDuration();
}

inline storage::Key ChangeBlockKey(uint32_t generation, uint64_t block) {
  return {generation, storage::Kind::kChangeBlock, static_cast<int64_t>(block)};
}

// Which v1::ChangeBlocks a table has on one shard. It is stored as it is.
struct ChangeRange {
  uint64_t first = 0;      // Those before it have been trimmed.
  uint64_t next = 0;       // The one that the next change goes to.
  uint64_t kept_from = 0;  // Before this one, changes went unlisted for a while.
  uint32_t mark = 0;       // Of `next`.
  uint32_t unused = 0;
};

// A list names rows and holds no values: a follower reads the rows as they are when it comes. So a
// row need be listed only once between two followers' visits, however often it is written. All that
// lasts is in the store. Only the store's writer may call it.
class ChangeLog {
 public:
  explicit ChangeLog(Journal& journal);
  ~ChangeLog();

  absl::Status Load(const Catalog& catalog);

  // About the most that Write adds to a batch for so many rows of one table.
  static constexpr size_t BatchBytes(size_t rows) { return 128 + 9 * rows; }
  // Journal::Write for a batch that may change rows of `tables`, which keep their changes. It first
  // adds the ids of those rows to the batch.
  absl::Status Write(storage::Batch& batch, std::span<const ShardTable* const> tables,
                     absl::Time now, const storage::WriteOptions& options);

  // To be called before the catalog takes a change. Makes stale the cursors of each table that is
  // about to keep its changes again.
  absl::Status Prepare(const Catalog& catalog, const v1::CatalogChange& change);

  // For a follower that is about to read rows: every row that changes from now on is listed anew.
  void Seal(uint32_t generation);
  ChangeRange RangeOf(uint32_t generation) const;

  // Counts the table's writes since the shard was opened, and 1 for all those before.
  uint64_t WritesOf(uint32_t generation) const;
  // Whether so many of them are known to be on disk.
  bool IsDurable(uint32_t generation, uint64_t writes) const;
  void NoteDurable(uint32_t generation, uint64_t writes);

  // The tables that have blocks. It also lets go of what no table needs any more.
  std::vector<std::shared_ptr<ShardTable>> DropObsoleteFiles(const Catalog& catalog);
  // Deletes some of the blocks before `end`. Returns whether any of those are left.
  absl::StatusOr<bool> Trim(uint32_t generation, uint64_t end);

 private:
  struct List {
    List();

    ChangeRange range;
    uint64_t salt;  // Its share of the filter.
    uint64_t writes = 1;
    uint64_t durable_writes = 0;
  };
  struct Addition;

  absl::Status Add(Addition& addition, absl::Time now, storage::Batch& batch);
  void DropFilter();

  Journal& journal_;
  storage::Store& store_;
  absl::flat_hash_map<uint32_t, List> lists_;
  std::unique_ptr<ChangeFilter> filter_;  // Null while no table keeps changes.
  ptrdiff_t lent_bytes_ = 0;              // By the cache, to the filter.
};

}  // namespace rowbank::server
