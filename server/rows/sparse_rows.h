// Reads the rows of a sparse variable, which are stored in chunks, and computes writes to them.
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

namespace rowbank::server {

// A view of some rows. If a call has `columns` and `values`, they hold the entries row after row.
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
absl::Status ReadLengths(storage::Readable& store, const ShardTable& table,
                         std::span<const int64_t> ids, uint32_t* out);

// The next three write the rows to `out` one after another, with no commit in between. They fail
// with InvalidArgument if a row is not of its stated length.
absl::Status ReadColumns(storage::Readable& store, const ShardTable& table, const SparseRows& rows,
                         int32_t* out);
absl::Status ReadValues(storage::Readable& store, const ShardTable& table, const SparseRows& rows,
                        float* out);
// This one writes each row as it is stored, with its header and its state.
absl::Status ReadStored(storage::Readable& store, const ShardTable& table, const SparseRows& rows,
                        char* out);

// Call it before ListRows on a live store, which reads the last checkpoint.
void CheckpointPattern(storage::Store& store, ShardTable& table);
// Lists the rows that have entries, from `first_id` on. A page has at most `max_rows` rows and,
// unless it is a single row, `max_entries` entries. The first call for a table takes a checkpoint.
absl::StatusOr<PatternPage> ListRows(storage::Readable& store, const ShardTable& table,
                                     int64_t first_id, size_t max_rows, size_t max_entries);

// Returns DataLoss unless this, taken by itself, is a valid chunk of the table. The key's kind is
// kSparseColumns or kSparseRow. `chunk` need not be aligned.
absl::Status CheckChunk(const TableSpec& spec, const storage::Key& key, std::string_view chunk);

// Estimates the bytes that these rows take in a batch, without their columns.
size_t BatchBytes(const ShardTable& table, size_t rows, size_t entries);

// Adds a new row to `batch`. `floats` has its values and their state.
void PutNewRow(const ShardTable& table, int64_t id, std::span<const int32_t> columns,
               const RowHeader& header, std::span<const float> floats, storage::Batch& batch);

// Adds the rows that result from checked `changes` to `batch`. In any write but a push, a value
// that is NaN leaves its entry unchanged.
absl::StatusOr<ChangedRows> ComputeSparseRows(storage::Store& store, const RowChanges& changes,
                                              absl::Time now, storage::Batch& batch);

}  // namespace rowbank::server
