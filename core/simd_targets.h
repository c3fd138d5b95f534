// The instruction sets that kernels are compiled for: AVX-512, AVX2, SSE4, NEON and plain scalars.
// Include it before any header of Highway.
#pragma once

// SSSE3 adds only build time. SVE and RVV vectors have no size, so they cannot form the array of
// partial sums in core/simd-inl.h.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
