// The rows of a table with string keys. A row's id is the hash of its key. The key itself, called
// the row's name, is stored beside the row and changes in the same batch as the row.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/rows/rows.h"

namespace rowbank::server {

// Ids, which ascend, and their names.
using StoredKeys = std::vector<std::pair<int64_t, std::string>>;

// Returns the segment's keys, if it has any, as views into it. Returns InvalidArgument unless they
// hash to `ids` and the table has string keys.
absl::StatusOr<std::vector<std::string_view>> KeysOf(const ShardTable& table,
                                                     const v1::Segment& segment,
                                                     std::span<const int64_t> ids);

// Computes rows like ComputeRows, and puts or deletes each name with its row. A row that is stored
// under another key is left alone and reported as a collision. Only a delete may come without keys.
absl::StatusOr<ChangedRows> ComputeKeyedRows(storage::Store& store, const RowChanges& changes,
                                             absl::Time now, storage::Batch& batch);

// Returns the names from `first_id` on, as Store::ScanCheckpoint sees them. It stops once it has
// `max_count` of them or `max_bytes`, but not before the first.
absl::StatusOr<StoredKeys> ScanKeys(storage::Readable& store, const ShardTable& table,
                                    int64_t first_id, size_t max_count, size_t max_bytes);

}  // namespace rowbank::server
