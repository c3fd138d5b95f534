// The dtype that rows travel in. The rest of the client sees only float32.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "client/engine/write_input.h"
#include "proto/frame.h"
#include "rowbank/spec.h"

namespace rowbank::client {

// What a lookup asks for. A 16-bit table's own dtype is exact, and no other is smaller.
inline Dtype ReadDtype(const TableSpec& spec, Dtype wire_dtype) {
  return spec.dtype == Dtype::kFloat32 ? wire_dtype : spec.dtype;
}

// Takes one segment's rows, and their padding, out of the reply to a lookup.
absl::Status ReceiveRows(wire::PayloadReader& reader, Dtype dtype, std::span<float> rows);

// Replaces the input's float32 rows with rows of `dtype`, or refuses one that does not fit.
absl::Status PackRows(Dtype dtype, CheckedInput& input);

}  // namespace rowbank::client
