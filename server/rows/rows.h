// Reading rows out of a store, and working out what a write makes of them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog/catalog.h"
#include "server/rows/expiry.h"
#include "storage/batch.h"
#include "storage/store.h"

namespace rowbank::server {

// Writes the values of each id's row to `out`: the stored ones, or else the initial ones. They
// are rounded to `dtype`, and padded to a multiple of 4 bytes in all. With `keys`, one for each
// id, it refuses a row that is stored under another key.
absl::Status ReadRows(storage::Store& store, const ShardTable& table, std::span<const int64_t> ids,
                      void* out, Dtype dtype = Dtype::kFloat32,
                      std::span<const std::string_view> keys = {}, const Expiry& expiry = {});

// DataLoss unless `row` has the size of the table's rows.
absl::Status CheckRowSize(const ShardTable& table, int64_t id, std::string_view row);

// One table's share of a part. It has been checked.
struct RowChanges {
  v1::WriteKind kind;
  const v1::TableWrite& settings;
  std::span<const int64_t> ids;
  const float* values;
  absl::Time now;
};

struct ChangedRows {
  int64_t added = 0;  // Negative after a delete.
  int64_t step = 0;
  std::vector<int64_t> rejected;   // Left out, because their result was not finite.
  v1::Collisions collisions = {};  // Without their table.
};

// Adds the resulting rows to `batch`, and changes nothing else.
absl::StatusOr<ChangedRows> ComputeRows(storage::Store& store, const ShardTable& table,
                                        const RowChanges& changes, storage::Batch& batch);

}  // namespace rowbank::server
