// The tables that one shard knows.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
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
#include "storage/store.h"

namespace rowbank::server {

// One shard's part of a table.
struct ShardTable {
  ShardTable(uint64_t id, uint32_t generation, TableSpec spec)
      : id(id), generation(generation), spec(std::move(spec)), layout(this->spec) {}

  v1::CatalogEntry ToEntry() const;

  const uint64_t id;
  const uint32_t generation;
  const TableSpec spec;  // With its seed.
  const RowLayout layout;
  // Only the shard's writer changes these.
  std::atomic<int64_t> rows_stored = 0;
  std::atomic<int64_t> step = 0;
  // Set before the rows go. A reader that finds it unset after reading has read real rows.
  std::atomic<bool> dropped = false;
};

// Thread-safe, but only the store's writer may call Apply.
class Catalog {
 public:
  explicit Catalog(storage::Store& store) : store_(store) {}

  absl::Status Load();

  // NotFound if the table is gone, and InvalidArgument if the dimension is not its own.
  absl::StatusOr<std::shared_ptr<ShardTable>> Find(const v1::TableRef& ref) const;
  // These two return null if there is no such table.
  std::shared_ptr<ShardTable> Find(uint32_t generation) const;
  std::shared_ptr<ShardTable> FindByName(std::string_view name) const;
  // In the order of their names.
  std::vector<std::shared_ptr<ShardTable>> All() const;
  size_t size() const;

  uint32_t last_generation() const;
  v1::CatalogChange last_change() const;

  // Takes the next change, durably, and ignores the last one again. Any other means that this
  // shard, or shard 0, has been put back to an older copy: DataLoss.
  absl::Status Apply(const v1::CatalogChange& change);

 private:
  storage::Store& store_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint32_t, std::shared_ptr<ShardTable>> tables_ ABSL_GUARDED_BY(mutex_);
  uint32_t last_generation_ ABSL_GUARDED_BY(mutex_) = 0;
  v1::CatalogChange last_change_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
