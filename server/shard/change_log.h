// A shard's lists of the rows that have changed, one for each table that keeps them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/random.h"
#include "server/catalog/catalog.h"
#include "server/shard/change_filter.h"

namespace rowbank::server {

// Returns how long the table keeps its changes, or zero if it keeps none.
absl::Duration ChangesKeptFor(const ShardTable& table);
inline bool KeepsChanges(const ShardTable& table) {
  return ChangesKeptFor(table) > absl::ZeroDuration();
}

inline storage::Key ChangeBlockKey(uint32_t generation, uint64_t block) {
  return {generation, storage::Kind::kChangeBlock, static_cast<int64_t>(block)};
}

// Which v1::ChangeBlocks a table has on one shard. The struct is stored byte for byte.
struct ChangeRange {
  uint64_t first = 0;      // The blocks before it have been trimmed.
  uint64_t next = 0;       // The block that the next change goes to.
  uint64_t kept_from = 0;  // Before this block, some changes were not listed.
  uint32_t mark = 0;       // A random tag of block `next`, which tells histories apart.
  uint32_t unused = 0;
};

// A list names rows and holds no values: a follower reads the rows as they are when it comes. So a
// row need be listed only once between two followers' visits, however often it is written. The
// lists are values in the store. Only the shard's writer may call it.
class ChangeLog {
 public:
  explicit ChangeLog(Journal& journal) : journal_(journal), store_(journal.store()) {}
  ~ChangeLog() { DropFilter(); }

  absl::Status Load(const Catalog& catalog);

  // Estimates the most that Write adds to a batch for this many rows of one table.
  static constexpr size_t BatchBytes(size_t rows) { return 128 + 9 * rows; }
  // Adds to `batch` the ids of the rows that it changes in `tables`, which keep their changes, and
  // then passes it to Journal::Write.
  absl::Status Write(storage::Batch& batch, std::span<const ShardTable* const> tables,
                     absl::Time now, const storage::WriteOptions& options);

  // Call it before the catalog applies a change. It invalidates the cursors of a table that is
  // about to keep its changes again.
  absl::Status Prepare(const Catalog& catalog, const v1::CatalogChange& change);

  // Call it before a follower reads rows. Every row that changes afterwards is listed again.
  void Seal(uint32_t generation);
  ChangeRange RangeOf(uint32_t generation) const;

  // Counts the table's writes since the shard was opened, and 1 for all those before. Returns
  // nullopt if they are all known to be on disk. After a sync, pass the count to NoteDurable.
  std::optional<uint64_t> WritesToSync(uint32_t generation) const;
  void NoteDurable(uint32_t generation, uint64_t writes);

  // Returns a position in the shard's log that no write of the table comes after.
  uint64_t LastWriteOf(uint32_t generation) const;

  // Returns the tables that have blocks. It also frees the memory that no table needs any more.
  std::vector<std::shared_ptr<ShardTable>> TablesToTrim(const Catalog& catalog);
  // Deletes some of the blocks before `end`. Returns whether any of those are left.
  absl::StatusOr<bool> Trim(uint32_t generation, uint64_t end);

 private:
  struct List {
    ChangeRange range;
    uint64_t salt = RandomId();  // Selects this list's entries in the filter.
    uint64_t writes = 1;
    uint64_t durable_writes = 0;
    uint64_t last_write = 0;
  };
  struct Addition;

  absl::Status Add(Addition& addition, absl::Time now, storage::Batch& batch);
  void DropFilter();

  Journal& journal_;
  storage::Store& store_;
  absl::flat_hash_map<uint32_t, List> lists_;
  uint64_t unlisted_through_ = 0;         // Up to this position, writes may be unknown to lists_.
  std::unique_ptr<ChangeFilter> filter_;  // Null while no table keeps changes.
  ptrdiff_t charged_bytes_ = 0;           // The filter's size, which counts against the cache.
};

}  // namespace rowbank::server
