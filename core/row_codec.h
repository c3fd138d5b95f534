// Converts between a stored row of any dtype and the floats that arithmetic is done on.
#pragma once

#include <cstdint>

#include "core/row_layout.h"
#include "rowbank/spec.h"

namespace rowbank {

enum class Rounding {
  kNearest,     // For values that a client has assigned.
  kStochastic,  // For an update, which rounding to nearest would lose if it is small.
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

  // Writes the values of a row that was never written, rounded as they would be stored.
  void InitialValues(int64_t id, float* values) const;

 private:
  const TableSpec& spec_;
  const RowLayout layout_;
};

}  // namespace rowbank
