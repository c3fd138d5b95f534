// Fills a staged table, which no client can read until the catalog publishes it. These writes carry
// whole rows, so a repeat changes nothing and they need no record in the client ledger. They check
// what a request says, and any thread may call them.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "proto/values.h"
#include "server/rows/sparse_rows.h"
#include "server/shard/locked_writer.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// Returns an error if the table has been published or dropped.
absl::Status CheckStaged(const ShardTable& table);

// Writes new rows of a sparse variable. `rows` has the sizes that its lengths give.
absl::Status StageSparseRows(Shard& shard, const v1::TableRef& ref, const SparseRows& rows);
// Commits a batch that holds the rows `ids` of a sparse variable, and sets the table's step.
absl::Status StageSparseBatch(Shard& shard, ShardTable& staged, std::span<const int64_t> ids,
                              int64_t step, storage::Batch& batch);

// Writes stored values from a snapshot or a backup, whose keys ascend, and sets the table's step.
// A table with a term has its clock set to `saved`, or to the last write of any row if that is
// later.
absl::Status StageValues(Shard& shard, const v1::TableRef& ref, std::span<const wire::Value> values,
                         int64_t step, absl::Time saved = absl::UnixEpoch());

// Makes `table` refuse writes for as long as the staged table `holder` exists. If the id
// `successor` is not zero, that staged table takes over from the holder.
absl::Status HoldTable(Shard& shard, LockedWriter& writer, ShardTable& table,
                       const v1::TableRef& holder, uint64_t successor = 0);

}  // namespace rowbank::server
