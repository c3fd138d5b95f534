// How a sparse variable is stored and recognized. Part of the data format: see
// docs/internals/formats.md.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/ids.h"
#include "core/row_layout.h"

namespace rowbank {

// A row is logged as one record, so this limit holds however much memory a server has.
inline constexpr size_t kMaxRowEntries = size_t{1} << 22;

// A row's bytes are stored in chunks of this size, and a last one that is shorter, even if empty.
inline constexpr size_t kChunkBytes = 8160;
constexpr size_t ChunksOf(size_t bytes) { return bytes / kChunkBytes + 1; }

// A pattern's fingerprint is the sum of this over its entries.
constexpr uint64_t EntryHash(int64_t row, int32_t column) {
  return Mix64(Mix64(static_cast<uint64_t>(row)) + static_cast<uint64_t>(column));
}

// A row of `length` entries is stored as a dense row of that dim would be: a RowHeader, the values,
// each vector of the optimizer's state, and what state it has for the row as a whole. Its columns
// are stored apart, after their count.
class SparseLayout {
 public:
  explicit SparseLayout(const Optimizer& optimizer)
      : scalars_(StateFloats(optimizer, 0)), vectors_(1 + StateFloats(optimizer, 1) - scalars_) {}

  size_t scalars() const { return scalars_; }
  // The number of vectors in a row, counting that of the values.
  size_t vectors() const { return vectors_; }
  size_t Floats(size_t length) const { return vectors_ * length + scalars_; }
  size_t RowBytes(size_t length) const {
    return sizeof(RowHeader) + sizeof(float) * Floats(length);
  }
  static size_t ColumnBytes(size_t length) { return sizeof(uint32_t) * (1 + length); }

 private:
  size_t scalars_;
  size_t vectors_;
};

}  // namespace rowbank
