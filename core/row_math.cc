#include "core/row_math.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/row_math.cc"
#include "hwy/foreach_target.h"
#include "core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {
namespace {

bool AllFiniteKernel(const float* values, size_t count) {
  return CheckColumns(count, [=](auto d, size_t i) RB_SIMD_LAMBDA {
    return NanUnlessFinite(hn::LoadU(d, values + i));
  });
}

}  // namespace
}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowbank {
namespace simd {
HWY_EXPORT(AllFiniteKernel);
}  // namespace simd

bool AllFinite(const float* values, size_t count) {
  using namespace simd;  // NOLINT(google-build-using-namespace): dispatch takes a bare name.
  return HWY_DYNAMIC_DISPATCH(AllFiniteKernel)(values, count);
}

}  // namespace rowbank
#endif
