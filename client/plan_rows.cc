// The methods of Plan that move rows.
#include <cstddef>
#include <cstdint>
#include <span>

#include "client/plan.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/plan_rows.cc"
#include "hwy/foreach_target.h"
#include "core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {
namespace {

using client::Plan;

// An output this large would push the rows that it is made from out of the cache.
constexpr size_t kStreamBytes = size_t{8} << 20;

// Expands with stores that bypass the cache, and so need not read the memory that they overwrite.
// Returns false, having done nothing, unless every row of `listed` is aligned to a vector of `D`.
template <typename D>
HWY_INLINE bool StreamRows(D d, std::span<const uint32_t> slots, const float* rows, size_t dim,
                           float* listed) {
  constexpr size_t kLanes = hn::MaxLanes(D());
  const bool aligned = reinterpret_cast<uintptr_t>(listed) % (kLanes * sizeof(float)) == 0;
  if (kLanes == 1 || !aligned || dim % kLanes != 0) return false;
  for (size_t i = 0; i < slots.size(); ++i, listed += dim) {
    PrefetchAhead(slots.data(), slots.size(), i, rows, dim);
    if (slots[i] == Plan::kPadding) {
      for (size_t c = 0; c < dim; c += kLanes) hn::Stream(hn::Zero(d), d, listed + c);
      continue;
    }
    const float* const row = rows + slots[i] * dim;
    for (size_t c = 0; c < dim; c += kLanes) hn::Stream(hn::LoadU(d, row + c), d, listed + c);
  }
  hwy::FlushStream();
  return true;
}

void ExpandKernel(const Plan& plan, const float* rows, size_t dim, float* listed) {
  const std::span<const uint32_t> slots = plan.slots();
  // malloc aligns only to four floats.
  if (slots.size() * dim * sizeof(float) >= kStreamBytes &&
      (StreamRows(Wide(), slots, rows, dim, listed) ||
       StreamRows(hn::CappedTag<float, 4>(), slots, rows, dim, listed))) {
    return;
  }
  for (size_t i = 0; i < slots.size(); ++i, listed += dim) {
    PrefetchAhead(slots.data(), slots.size(), i, rows, dim);
    if (slots[i] == Plan::kPadding) {
      FillRow(0, dim, listed);
    } else {
      CopyRow(rows + slots[i] * dim, dim, listed);
    }
  }
}

void SumKernel(const Plan& plan, const float* listed, size_t dim, float* rows) {
  const std::span<const uint32_t> slots = plan.slots();
  const std::span<const bool> firsts = plan.firsts();
  for (size_t i = 0; i < slots.size(); ++i, listed += dim) {
    PrefetchAhead(slots.data(), slots.size(), i, rows, dim);
    if (firsts[i]) {
      CopyRow(listed, dim, rows + slots[i] * dim);
    } else if (slots[i] != Plan::kPadding) {
      AddRow(listed, dim, rows + slots[i] * dim);
    }
  }
}

void KeepLastKernel(const Plan& plan, const float* listed, size_t dim, float* rows) {
  const std::span<const uint32_t> slots = plan.slots();
  for (size_t i = 0; i < slots.size(); ++i, listed += dim) {
    PrefetchAhead(slots.data(), slots.size(), i, rows, dim);
    if (slots[i] != Plan::kPadding) CopyRow(listed, dim, rows + slots[i] * dim);
  }
}

}  // namespace
}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowbank::client {

using namespace simd;  // NOLINT(google-build-using-namespace): Highway finds kernels by bare name.

HWY_EXPORT(ExpandKernel);
HWY_EXPORT(SumKernel);
HWY_EXPORT(KeepLastKernel);

void Plan::Expand(const float* rows, int dim, float* listed) const {
  HWY_DYNAMIC_DISPATCH(ExpandKernel)(*this, rows, dim, listed);
}

void Plan::Sum(const float* listed, int dim, float* rows) const {
  HWY_DYNAMIC_DISPATCH(SumKernel)(*this, listed, dim, rows);
}

void Plan::KeepLast(const float* listed, int dim, float* rows) const {
  HWY_DYNAMIC_DISPATCH(KeepLastKernel)(*this, listed, dim, rows);
}

}  // namespace rowbank::client
#endif
