#include "server/search/score_filter.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/search/score_filter.cc"
#include "hwy/foreach_target.h"
#include "core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {
namespace {

using server::FilterBlock;
using server::kQueryGroup;
using server::kRowTile;
using Pass = absl::FunctionRef<void(size_t, size_t)>;

constexpr size_t kLanes = hn::MaxLanes(Wide());
// With their sums for kRowTile rows, that many vectors of queries nearly fill the registers.
constexpr size_t kMostVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

// `scores` has `width` for each row of a tile.
HWY_NOINLINE void PassHighScores(const FilterBlock& block, size_t first_query, size_t first_row,
                                 const float* scores, size_t width, Pass pass) {
  const Wide d;
  for (size_t row = first_row; row < first_row + kRowTile; ++row, scores += width) {
    const float* const thresholds = &block.thresholds[first_query];
    for (size_t start = 0; start < width; start += kLanes) {
      if (hn::AllFalse(d, hn::Ge(hn::LoadU(d, scores + start), hn::LoadU(d, thresholds + start)))) {
        continue;
      }
      for (size_t i = start; i < start + kLanes; ++i) {
        if (scores[i] >= thresholds[i]) pass(first_query + i, row);
      }
    }
  }
}

// Multiplies kVectors vectors of queries by every row of the block.
template <size_t kVectors>
HWY_INLINE void FilterQueries(const FilterBlock& block, size_t first_query, Pass pass) {
  const Wide d;
  const size_t dim = block.dim;
  const float* queries[kVectors];
  for (size_t v = 0; v < kVectors; ++v) {
    queries[v] = block.queries + server::PlaceInGroups(first_query + v * kLanes, 0, dim);
  }
  for (size_t first_row = 0; first_row < block.margins.size(); first_row += kRowTile) {
    const float* const rows = block.rows + first_row * dim;
    hn::Vec<Wide> sums[kRowTile * kVectors];
#pragma GCC unroll 24
    for (size_t i = 0; i < kRowTile * kVectors; ++i) {
      sums[i] = hn::Set(d, block.margins[first_row + i / kVectors]);
    }
    for (size_t column = 0; column < dim; ++column) {
#pragma GCC unroll 24
      for (size_t i = 0; i < kRowTile * kVectors; ++i) {
        sums[i] = hn::MulAdd(hn::LoadU(d, queries[i % kVectors] + column * kQueryGroup),
                             hn::Set(d, rows[i / kVectors * dim + column]), sums[i]);
      }
    }
    auto any = hn::FirstN(d, 0);
#pragma GCC unroll 24
    for (size_t i = 0; i < kRowTile * kVectors; ++i) {
      const float* const thresholds = &block.thresholds[first_query + i % kVectors * kLanes];
      any = hn::Or(any, hn::Ge(sums[i], hn::LoadU(d, thresholds)));
    }
    if (HWY_LIKELY(hn::AllFalse(d, any))) continue;
    float scores[kRowTile * kVectors * kLanes];
#pragma GCC unroll 24
    for (size_t i = 0; i < kRowTile * kVectors; ++i) hn::StoreU(sums[i], d, scores + i * kLanes);
    PassHighScores(block, first_query, first_row, scores, kVectors * kLanes, pass);
  }
}

void FilterKernel(const FilterBlock& block, Pass pass) {
  size_t query = 0;
  for (; query + kMostVectors * kLanes <= block.thresholds.size(); query += kMostVectors * kLanes) {
    FilterQueries<kMostVectors>(block, query, pass);
  }
  for (; query < block.thresholds.size(); query += kLanes) FilterQueries<1>(block, query, pass);
}

}  // namespace
}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowbank {
namespace simd {
HWY_EXPORT(FilterKernel);
}  // namespace simd

void server::FilterByScore(const FilterBlock& block, absl::FunctionRef<void(size_t, size_t)> pass) {
  using namespace simd;  // NOLINT(google-build-using-namespace): dispatch takes a bare name.
  HWY_DYNAMIC_DISPATCH(FilterKernel)(block, pass);
}

}  // namespace rowbank
#endif
