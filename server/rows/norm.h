#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <span>

namespace rowbank::server {

// Computes in float64, where no product of floats is rounded and no sum overflows. The order of the
// additions is fixed, so every CPU gives the same result.
inline double DotProduct(std::span<const float> a, std::span<const float> b) {
  constexpr size_t kSums = 8;
  std::array<double, kSums> sums = {};
  size_t i = 0;
  for (; i + kSums <= a.size(); i += kSums) {
#pragma GCC unroll 8
    for (size_t j = 0; j < kSums; ++j) sums[j] += double{a[i + j]} * b[i + j];
  }
  double total = 0;
  for (; i < a.size(); ++i) total += double{a[i]} * b[i];
  for (const double sum : sums) total += sum;
  return total;
}

inline double Norm(std::span<const float> values) { return std::sqrt(DotProduct(values, values)); }

}  // namespace rowbank::server
