// The methods of Plan that move rows.
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "client/batch/plan.h"
#include "client/batch/workers.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/batch/plan_rows.cc"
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

// Expands the ids at [begin, end) of the list.
void ExpandKernel(const Plan& plan, size_t begin, size_t end, const float* rows, size_t dim,
                  float* listed) {
  const std::span<const uint32_t> slots = plan.slots().subspan(begin, end - begin);
  listed += begin * dim;
  // malloc aligns only to four floats.
  if (plan.slots().size() * dim * sizeof(float) >= kStreamBytes &&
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

// Runs of sums go to the stripes in turn, and the threads share the stripes. Ranges would be
// uneven, because the ids with the most terms come first in a plan that has a tail.
constexpr uint32_t kSumsInRun = 16;
constexpr uint32_t kStripes = 12;

// Makes the sums of the stripes [begin, end). One thread adds all of a row's terms, so their order
// is the same for any number of threads. Returns whether the sums are finite.
bool SumKernel(const Plan& plan, size_t begin, size_t end, const float* listed, size_t dim,
               float* rows) {
  constexpr size_t kBlock = 1024;
  const std::span<const uint32_t> slots = plan.slots();
  const std::span<const bool> firsts = plan.firsts();
  std::array<uint32_t, kBlock> places;
  std::array<uint32_t, kBlock> own_slots;
  bool finite = true;
  for (size_t next = 0; next < slots.size();) {
    // Picked out first, and without a branch, which could not be predicted.
    size_t count = 0;
    for (; next < slots.size() && count < kBlock; ++next) {
      places[count] = static_cast<uint32_t>(next);
      own_slots[count] = slots[next];
      const bool is_own = slots[next] / kSumsInRun % kStripes - begin < end - begin;
      count += static_cast<size_t>(is_own) & static_cast<size_t>(slots[next] != Plan::kPadding);
    }
    for (size_t i = 0; i < count; ++i) {
      PrefetchAhead(places.data(), count, i, listed, dim);
      PrefetchAhead(own_slots.data(), count, i, rows, dim);
      const float* const term = listed + places[i] * dim;
      float* const sum = rows + own_slots[i] * dim;
      const auto write = [sum](auto d, size_t c, auto value) RB_SIMD_LAMBDA {
        hn::StoreU(value, d, sum + c);
        return NanUnlessFinite(value);
      };
      if (firsts[places[i]]) {
        finite &= CheckColumns(dim, [=](auto d, size_t c) RB_SIMD_LAMBDA {
          return write(d, c, hn::LoadU(d, term + c));
        });
      } else {
        finite &= CheckColumns(dim, [=](auto d, size_t c) RB_SIMD_LAMBDA {
          return write(d, c, hn::Add(hn::LoadU(d, sum + c), hn::LoadU(d, term + c)));
        });
      }
    }
  }
  return finite;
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
  ShareRanges(slots_.size(), slots_.size() * dim, [&](size_t begin, size_t end) {
    HWY_DYNAMIC_DISPATCH(ExpandKernel)(*this, begin, end, rows, dim, listed);
  });
}

bool Plan::Sum(const float* listed, int dim, float* rows) const {
  std::atomic<bool> finite = true;
  ShareRanges(HWY_NAMESPACE::kStripes, slots_.size() * dim, [&](size_t begin, size_t end) {
    if (!HWY_DYNAMIC_DISPATCH(SumKernel)(*this, begin, end, listed, dim, rows)) finite = false;
  });
  return finite;
}

void Plan::KeepLast(const float* listed, int dim, float* rows) const {
  HWY_DYNAMIC_DISPATCH(KeepLastKernel)(*this, listed, dim, rows);
}

}  // namespace rowbank::client
#endif
