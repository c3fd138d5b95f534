// Arithmetic on rows of floats, with the SIMD instructions chosen at run time. Every function
// gives the same bits on every CPU: sums have one fixed order, and nothing is fused.
#pragma once

#include <cstddef>

namespace rowbank {

// Whether none of `values[0, count)` is NaN or infinite.
bool AllFinite(const float* values, size_t count);

}  // namespace rowbank
