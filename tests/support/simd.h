// Helpers for testing the SIMD kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "gtest/gtest.h"

namespace rowbank::test {

// Around the widths of vectors, and of the 16 partial sums.
inline constexpr std::array kAwkwardDims = {1, 3, 4, 8, 15, 16, 17, 31, 33, 64, 100, 1001};

// Runs `compute` on each instruction set that this CPU has. Fails the test unless all give the same
// bits, and returns those.
std::vector<float> OnEveryTarget(const std::function<std::vector<float>()>& compute);

// Values in [-1, 1).
std::vector<float> RandomFloats(size_t count, uint64_t seed);

// Whether each value is within `tolerance * (1 + |expected|)`.
testing::AssertionResult AllNear(std::span<const float> actual, const std::vector<double>& expected,
                                 double tolerance);

}  // namespace rowbank::test
