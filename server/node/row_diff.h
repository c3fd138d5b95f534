// Compares one shard's rows of two tables, each of which is live or in a snapshot.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/catalog/catalog.h"
#include "storage/database.h"

namespace rowbank::server {

struct DiffSide {
  // Visits the keys of one table and kind in order, starting at the given key.
  std::function<absl::Status(const storage::Key&, storage::ScanVisitor)> scan;
  const ShardTable& table;
};

// Compares about a page of each side's rows, from `first_id` on. The tables have the same dim
// and pattern.
absl::StatusOr<v1::DiffRowsResponse> DiffRows(const DiffSide& before, const DiffSide& after,
                                              int64_t first_id, int top);

}  // namespace rowbank::server
