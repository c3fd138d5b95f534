// Rows that are sent in 16 bits.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "rowbank/spec.h"

namespace rowbank::wire {

// Rounds `rows`, one for each id, to nearest. InvalidArgument names a value that does not fit.
absl::Status PackRows(Dtype dtype, std::span<const int64_t> ids, std::span<const float> rows,
                      char* packed);

}  // namespace rowbank::wire
