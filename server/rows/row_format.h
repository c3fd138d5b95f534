#pragma once

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"
#include "server/rows/rows.h"

namespace rowbank::server {

// The steps of a write that differ between dense rows, rows with string keys, and the rows of a
// sparse variable. A write calls each method once for a table, never once for a row. Formats have
// no state and are never destroyed. Thread-safe.
class RowFormat {
 public:
  static const RowFormat& Of(const ShardTable& table);

  // Takes the tensors of one segment off the front of `rest`. Returns InvalidArgument if they are
  // not in a form that this kind of table accepts.
  virtual absl::StatusOr<PartData> Take(const RowChanges& changes, PartData& rest) const = 0;
  // Returns what the segment counts towards wire::kMaxPartWeight.
  virtual size_t Weight(const RowChanges& changes) const = 0;
  // Checks the values and the string keys. The caller checks the ids.
  virtual absl::Status Check(const RowChanges& changes) const = 0;
  // Estimates the bytes that Compute adds to a batch.
  virtual size_t BatchBytes(const RowChanges& changes) const = 0;
  // Adds the resulting rows to `batch`, and changes nothing else.
  virtual absl::StatusOr<ChangedRows> Compute(storage::Store& store, const RowChanges& changes,
                                              absl::Time now, storage::Batch& batch) const = 0;

 protected:
  ~RowFormat() = default;
};

// Returns InvalidArgument if a value is NaN or infinite.
absl::Status CheckFinite(std::span<const float> values);

}  // namespace rowbank::server
