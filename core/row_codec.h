// Between a stored row of any dtype and the floats that arithmetic is done on.
#pragma once

#include <cstdint>

#include "core/row_layout.h"
#include "rowbank/spec.h"

namespace rowbank {

enum class Rounding {
  kNearest,     // For values that were given.
  kStochastic,  // For the result of an update, which may be too small a step to be the nearest.
};

// A `row` is the stored bytes from the header on, and need not be aligned. `floats` are its values
// and then the optimizer's state: layout.floats() of them. The spec, which has its seed, must
// outlive the codec. Thread-safe.
class RowCodec {
 public:
  explicit RowCodec(const TableSpec& spec) : spec_(spec), layout_(spec) {}

  void DecodeValues(const char* row, float* values) const;
  void Decode(const char* row, float* floats) const;

  // Writes all of `row` but its header. `before` is the row that it replaces, or null. Returns
  // false, leaving `row` unspecified, if a value does not fit the dtype.
  [[nodiscard]] bool Encode(int64_t id, const float* floats, Rounding rounding, const char* before,
                            char* row) const;

  // The values of a row that was never written, which are those that it would be stored with.
  void InitialValues(int64_t id, float* values) const;

 private:
  const TableSpec& spec_;
  const RowLayout layout_;
};

}  // namespace rowbank
