// The bytes of a stored row: a header, the values, then the optimizer's state. A row of 16-bit
// values ends with a count of its writes. Part of the data format: see docs/internals/formats.md.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "rowbank/spec.h"

namespace rowbank {

static_assert(std::endian::native == std::endian::little, "rows are stored and sent as they lie");

struct RowHeader {
  int64_t last_step = 0;    // The table's step when the row was last written.
  uint32_t updates = 0;     // Pushes applied to it. Stops at its largest value.
  uint32_t write_time = 0;  // Seconds since 1970.
};
static_assert(sizeof(RowHeader) == 16);

// Returns how many floats of optimizer state go with a row of `dim` values.
int StateFloats(const Optimizer& optimizer, int dim);

// Finds the parts of one table's rows. A row's bytes must be aligned to 8. A sparse variable's
// rows are stored otherwise: see core/sparse_layout.h.
class RowLayout {
 public:
  explicit RowLayout(const TableSpec& spec)
      : dim_(spec.dim),
        dtype_(spec.dtype),
        state_floats_(spec.pattern ? 0 : StateFloats(spec.optimizer, spec.dim)) {}

  int dim() const { return dim_; }
  bool is_half() const { return dtype_ != Dtype::kFloat32; }
  // The number of values and of floats of optimizer state together.
  int floats() const { return dim_ + state_floats_; }
  // The size of the values as float32, however they are stored.
  size_t value_bytes() const { return sizeof(float) * dim_; }
  size_t state_offset() const { return sizeof(RowHeader) + PaddedBytes(dtype_, dim_); }
  size_t state_bytes() const { return sizeof(float) * state_floats_; }
  size_t stored_bytes() const {
    return state_offset() + state_bytes() + (is_half() ? sizeof(uint32_t) : 0);
  }

  static RowHeader& Header(char* row) { return *reinterpret_cast<RowHeader*>(row); }
  static const RowHeader& Header(const char* row) {
    return *reinterpret_cast<const RowHeader*>(row);
  }
  // Points to the values, which the state follows. Use RowCodec unless the row is float32.
  static float* Floats(char* row) { return reinterpret_cast<float*>(row + sizeof(RowHeader)); }
  static const float* Floats(const char* row) {
    return reinterpret_cast<const float*>(row + sizeof(RowHeader));
  }

 private:
  int dim_;
  Dtype dtype_;
  int state_floats_;
};

}  // namespace rowbank
