// The bytes of a stored row: a header, the values, then the optimizer's state. Part of the data
// format: see docs/formats.md.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "rowbank/spec.h"

namespace rowbank {

static_assert(std::endian::native == std::endian::little, "rows are stored and sent as they lie");

struct RowHeader {
  int64_t last_step = 0;    // The table's step when the row was last written.
  uint32_t updates = 0;     // Pushes applied to it. Stops at its largest value.
  uint32_t write_time = 0;  // Seconds since 1970.
};
static_assert(sizeof(RowHeader) == 16);

// Floats of optimizer state beside a row of `dim` values.
int StateFloats(const Optimizer& optimizer, int dim);

// Finds the parts of one table's rows. A row's bytes must be aligned to 8.
class RowLayout {
 public:
  explicit RowLayout(const TableSpec& spec)
      : dim_(spec.dim), state_floats_(StateFloats(spec.optimizer, spec.dim)) {}

  int dim() const { return dim_; }
  // The values and the state, which lie together in that order.
  int floats() const { return dim_ + state_floats_; }
  size_t value_bytes() const { return sizeof(float) * dim_; }
  size_t stored_bytes() const { return sizeof(RowHeader) + sizeof(float) * floats(); }

  static RowHeader& Header(char* row) { return *reinterpret_cast<RowHeader*>(row); }
  static const RowHeader& Header(const char* row) {
    return *reinterpret_cast<const RowHeader*>(row);
  }
  static float* Floats(char* row) { return reinterpret_cast<float*>(row + sizeof(RowHeader)); }
  static const float* Floats(const char* row) {
    return reinterpret_cast<const float*>(row + sizeof(RowHeader));
  }

 private:
  int dim_;
  int state_floats_;
};

}  // namespace rowbank
