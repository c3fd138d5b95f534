// A sparse variable's rows in a store: their chunks, and what a write makes of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/catalog/catalog.h"
#include "server/rows/rows.h"
#include "storage/batch.h"
#include "storage/store.h"

namespace rowbank::v1 {
enum EntryField : int;
class PruneShardRequest;
class PruneShardResponse;
}  // namespace rowbank::v1

namespace rowbank::server {

// Some rows. `columns` and `values`, where a call has them, hold one row's entries after another's.
struct SparseRows {
  std::span<const int64_t> ids;
  std::span<const uint32_t> lengths;
  std::span<const int32_t> columns = {};
  std::span<const float> values = {};
  bool uncached = false;  // Reading them leaves the cache as it is.
};

struct PatternPage {
  std::vector<int64_t> ids;
  std::vector<uint32_t> lengths;
};

// Writes each row's number of entries to `out`.
absl::Status ReadLengths(storage::Store& store, const ShardTable& table,
                         std::span<const int64_t> ids, uint32_t* out);

// The next three write the rows to `out` one after another, with no commit in between. They fail
// with InvalidArgument if a row is not of its stated length.
absl::Status ReadColumns(storage::Store& store, const ShardTable& table, const SparseRows& rows,
                         int32_t* out);
absl::Status ReadValues(storage::Store& store, const ShardTable& table, const SparseRows& rows,
                        float* out);
// Each row as it is stored, with its header and its state.
absl::Status ReadStored(storage::Store& store, const ShardTable& table, const SparseRows& rows,
                        char* out);

// The rows that have entries, from `first_id` on: at least one, if any is left, and otherwise no
// more than `max_rows`, with about `max_entries`. The first call for a table prepares the store for
// scans.
absl::StatusOr<PatternPage> ListRows(storage::Store& store, ShardTable& table, int64_t first_id,
                                     size_t max_rows, size_t max_entries);

// DataLoss unless this could be a chunk of the table, as far as that shows without the others. The
// key's kind is kSparseColumns or kSparseRow. `chunk` need not be aligned.
absl::Status CheckChunk(const TableSpec& spec, const storage::Key& key, std::string_view chunk);

// About what so many rows, without their columns, take in a batch.
size_t BatchBytes(const ShardTable& table, size_t rows, size_t entries);

// Adds a new row to `batch`. `floats` has its values and their state.
void PutNewRow(const ShardTable& table, int64_t id, std::span<const int32_t> columns,
               const RowHeader& header, std::span<const float> floats, storage::Batch& batch);

// As ComputeRows. Except in a push, a value that is NaN leaves its entry alone.
absl::StatusOr<ChangedRows> ComputeSparseRows(storage::Store& store, const ShardTable& table,
                                              const RowChanges& changes,
                                              std::span<const uint32_t> lengths,
                                              storage::Batch& batch);

}  // namespace rowbank::server
