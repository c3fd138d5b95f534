// What a table's stored values mean, for the code that handles all kinds of table alike: snapshots,
// restores and backups.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/catalog/catalog.h"
#include "storage/key.h"

namespace rowbank::server {

// Whether values of this kind hold rows. A table's other values are bookkeeping of one shard.
bool HoldsRows(storage::Kind kind);

// Returns InvalidArgument unless a write to the table could have stored this value, which need not
// be aligned. Otherwise returns what the value adds to the count of stored rows, which is 0 or 1.
absl::StatusOr<int> CheckValue(const ShardTable& table, const storage::Key& key,
                               std::string_view value);

// Returns the kind that holds the values of the table's rows.
storage::Kind RowKindOf(const ShardTable& table);

// Sets `row` to what a lookup gives for a row, or for a sparse one to its entries. `stored` has its
// chunks of RowKindOf in order, or none if it was never written. Damage is a DataLoss error.
absl::Status DecodeRow(const ShardTable& table, int64_t id,
                       std::span<const std::string_view> stored, std::vector<float>& row);

}  // namespace rowbank::server
