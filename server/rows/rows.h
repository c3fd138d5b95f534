// Reads dense rows from a store, and computes the result of a write to them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog/catalog.h"
#include "server/rows/expiry.h"
#include "server/rows/optimizer.h"
#include "storage/batch.h"
#include "storage/store.h"

namespace rowbank::server {

// Writes the values of each id's row to `out`: the stored ones, or else the initial ones. They
// are rounded to `dtype`, and padded to a multiple of 4 bytes in all. With `keys`, one for each
// id, it refuses a row that is stored under another key.
absl::Status ReadRows(storage::Readable& store, const ShardTable& table,
                      std::span<const int64_t> ids, void* out, Dtype dtype = Dtype::kFloat32,
                      std::span<const std::string_view> keys = {}, const Expiry& expiry = {});

// Returns DataLoss unless `row` has the size of the table's rows.
absl::Status CheckRowSize(const ShardTable& table, int64_t id, std::string_view row);

// The tensors of a part or of one of its segments: ids, and the values of their rows in that order.
struct PartData {
  std::span<const int64_t> ids;
  std::span<const float> values;
  // The number of entries in each row. Only a sparse part has them, and it has a single segment.
  std::optional<std::span<const uint32_t>> lengths = {};
};

// One table's share of a part of a write. It points into the request.
struct RowChanges {
  const ShardTable& table;
  v1::WriteKind kind;
  const v1::TableWrite& settings;
  const v1::Segment& segment;
  PartData rows = {};
  std::optional<Optimizer> optimizer = {};  // That of `settings`, if they have one.
  bool may_log_gradients = false;           // Every replica can compute the rows from them.
  int64_t room = INT64_MAX;                 // The most rows that the namespace's quota lets it add.

  RowUpdater Updater(int dim) const;
};

struct ChangedRows {
  int64_t added = 0;  // It is negative after a delete.
  int64_t step = 0;
  std::vector<int64_t> rejected;   // The rows that were skipped because a result was not finite.
  v1::Collisions collisions = {};  // Its `table` is left for the caller to set.
  int64_t over_quota = 0;          // The new rows that were skipped for want of room.
};

// Adds the rows that result from checked `changes` to `batch`, and changes nothing else.
absl::StatusOr<ChangedRows> ComputeRows(storage::Store& store, const RowChanges& changes,
                                        absl::Time now, storage::Batch& batch);

}  // namespace rowbank::server
