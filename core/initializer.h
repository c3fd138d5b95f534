// The values of rows that were never written. Part of the data format: the same bits on every
// CPU and in every release. See docs/hashes.md.
#pragma once

#include <cstdint>

#include "rowbank/spec.h"

namespace rowbank {

// Writes the first `dim` columns of row `id` to `out`.
void InitializeRow(const Initializer& init, uint64_t seed, int64_t id, int dim, float* out);

}  // namespace rowbank
