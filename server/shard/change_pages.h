// Reading the pages of change_shards.proto out of a store. Nothing here fills the cache, counts as
// a use of it, or holds its lock for long. What is read may not be on disk yet.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/v1/change_shards.pb.h"
#include "server/catalog/catalog.h"
#include "server/shard/change_log.h"
#include "storage/store.h"

namespace rowbank::server {

// OutOfRange, saying why, unless every change from `from` on is within the range.
absl::Status CheckPosition(const ShardTable& table, const ChangeRange& range,
                           const v1::ChangePosition& from);

// Some blocks from `from` on, up to `end_block` at most. Both lie within the range. DataLoss if one
// is missing, as it is once it has been trimmed.
absl::Status ListBlocks(const storage::Store& store, const ShardTable& table,
                        const ChangeRange& range, const v1::ChangePosition& from,
                        uint64_t end_block, v1::ChangePage& page);

// The latest rows of the first few ids.
absl::Status FetchRows(const storage::Store& store, const ShardTable& table,
                       std::span<const int64_t> ids, v1::ChangePage& page);

// The next stored rows, as Store::ScanCheckpoint sees them or later.
absl::Status ScanRows(storage::Store& store, const ShardTable& table,
                      std::optional<int64_t> after_id, v1::ChangePage& page);

// The first block of the range that a cursor may still need, if it was given out after `since`.
absl::StatusOr<uint64_t> FirstBlockSince(const storage::Store& store, const ShardTable& table,
                                         const ChangeRange& range, absl::Time since);

}  // namespace rowbank::server
