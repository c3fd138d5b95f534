// Logs a push as its gradients, and computes the same rows from those again in a replay or on a
// follower. docs/internals/formats.md gives the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/row_layout.h"
#include "server/rows/rows.h"
#include "storage/batch.h"
#include "storage/readable.h"
#include "storage/store.h"

namespace rowbank::server {

// Numbers the arithmetic of the optimizers and of rounding. A change that gives any row other bits
// needs a new number, and has to keep the old arithmetic for the records that name it.
inline constexpr uint32_t kArithmeticVersion = 1;

// Gathers the stored rows that one segment of a push changes. New rows are logged whole instead,
// so that a record needs no initializer and holds the decisions on admission and expiry.
class GradientRecord {
 public:
  // Returns nullopt unless gradients are the better way to log the changes, whose rows would take
  // `row_bytes` as entries. The arguments must outlive the result.
  static std::optional<GradientRecord> Begin(const storage::Store& store, const RowChanges& changes,
                                             const TableSpec& spec, size_t row_bytes,
                                             storage::Batch& batch);

  // Adds the result of one row's gradient, for the caller to fill.
  char* Put(const storage::Key& key, std::span<const float> gradient, size_t bytes) {
    rows_.push_back({key.id, gradient});
    return batch_.PutDerived(key, bytes);
  }
  void UndoPut();
  // Adds the update to the batch, unless there is no row.
  void Finish(const RowHeader& header);

 private:
  struct Row {
    int64_t id;
    std::span<const float> gradient;
  };

  GradientRecord(const RowChanges& changes, const TableSpec& spec, storage::Batch& batch);

  const RowChanges& changes_;
  const TableSpec& spec_;
  storage::Batch& batch_;
  const size_t first_derived_byte_;
  std::vector<Row> rows_;
};

// The storage::UpdateFunction of every shard. It returns DataLoss unless the rows that it computes
// have the checksum of those that were computed first.
absl::Status RedoGradients(storage::Readable& store, const storage::Batch::Entry& update,
                           storage::Batch& batch, bool salvage);

}  // namespace rowbank::server
