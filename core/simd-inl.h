// What the SIMD kernels share. Highway compiles this once for each instruction set, so include it
// after hwy/foreach_target.h, and that after core/simd_targets.h.
//
// A kernel gives the same bits on every CPU if it keeps to these rules:
//   - Compute with Add, Sub, Mul, Div and Sqrt, which IEEE 754 rounds one way. No MulAdd, no
//     approximate reciprocals, and nothing from libm.
//   - Choose with comparisons. Min and Max treat -0 and NaN differently from CPU to CPU.
//   - Add across columns only with SumColumns.
#if defined(ROWBANK_CORE_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWBANK_CORE_SIMD_INL_H_
#undef ROWBANK_CORE_SIMD_INL_H_
#else
#define ROWBANK_CORE_SIMD_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>

#include "hwy/cache_control.h"
#include "hwy/highway.h"

// Follows the parameters of a lambda that uses vectors.
#define RB_SIMD_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr size_t kPartialSums = 16;

using Wide = hn::CappedTag<float, kPartialSums>;
using Single = hn::CappedTag<float, 1>;

// The three loops below cover columns [0, dim) by calling `body(d, column)`, which handles
// Lanes(d) columns: whole vectors while they fit, then one column at a time.

template <typename Body>
HWY_INLINE void ForColumns(size_t dim, const Body& body) {
  constexpr size_t kLanes = hn::MaxLanes(Wide());
  size_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= dim; i += kLanes) body(Wide(), i);
  for (; i < dim; ++i) body(Single(), i);
}

// Zero where `v` is finite, and NaN elsewhere. Join several with Or.
template <typename V>
HWY_INLINE V NanUnlessFinite(V v) {
  return hn::Sub(v, v);
}

// `body` returns NanUnlessFinite of its results. Returns whether all were finite.
template <typename D = Wide, typename Body>
HWY_INLINE bool CheckColumns(size_t dim, const Body& body) {
  constexpr size_t kLanes = hn::MaxLanes(D());
  auto wide = hn::Zero(D());
  auto single = hn::Zero(Single());
  size_t i = 0;
  for (; i + kLanes <= dim; i += kLanes) wide = hn::Or(wide, body(D(), i));
  for (; i < dim; ++i) single = hn::Or(single, body(Single(), i));
  return hn::AllTrue(D(), hn::Eq(wide, hn::Zero(D()))) && hn::GetLane(single) == 0;
}

// Adds the upper half of `sums[0, 2 * kHalf)` to the lower, until one sum is left.
template <size_t kHalf>
HWY_INLINE float FoldSums(float* sums) {
  const hn::CappedTag<float, kHalf> d;
  for (size_t i = 0; i < kHalf; i += hn::Lanes(d)) {
    hn::Store(hn::Add(hn::Load(d, sums + i), hn::Load(d, sums + kHalf + i)), d, sums + i);
  }
  if constexpr (kHalf == 1) {
    return sums[0];
  } else {
    return FoldSums<kHalf / 2>(sums);
  }
}

// The sum of what `body` returns. Column c joins partial sum c mod 16, whatever the vectors' width.
template <typename Body>
HWY_INLINE float SumColumns(size_t dim, const Body& body) {
  const Wide d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  constexpr size_t kVectors = kPartialSums / kLanes;
  // On ARM, GCC cannot compile the constructor of a std::array of vectors.
  hn::Vec<Wide> vectors[kVectors];
#pragma GCC unroll 4
  for (size_t v = 0; v < kVectors; ++v) vectors[v] = hn::Zero(d);
  size_t i = 0;
  for (; i + kPartialSums <= dim; i += kPartialSums) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) vectors[v] = hn::Add(vectors[v], body(d, i + v * kLanes));
  }
  alignas(64) std::array<float, kPartialSums> sums;
#pragma GCC unroll 4
  for (size_t v = 0; v < kVectors; ++v) hn::Store(vectors[v], d, &sums[v * kLanes]);
  for (; i + kLanes <= dim; i += kLanes) {
    float* const sum = &sums[i % kPartialSums];
    hn::Store(hn::Add(hn::Load(d, sum), body(d, i)), d, sum);
  }
  for (; i < dim; ++i) sums[i % kPartialSums] += hn::GetLane(body(Single(), i));
  return FoldSums<kPartialSums / 2>(sums.data());
}

HWY_INLINE float Dot(const float* a, const float* b, size_t dim) {
  return SumColumns(dim, [=](auto d, size_t i) RB_SIMD_LAMBDA {
    return hn::Mul(hn::LoadU(d, a + i), hn::LoadU(d, b + i));
  });
}

HWY_INLINE void FillRow(float value, size_t dim, float* to) {
  ForColumns(dim,
             [=](auto d, size_t i) RB_SIMD_LAMBDA { hn::StoreU(hn::Set(d, value), d, to + i); });
}

HWY_INLINE void CopyRow(const float* from, size_t dim, float* to) {
  ForColumns(
      dim, [=](auto d, size_t i) RB_SIMD_LAMBDA { hn::StoreU(hn::LoadU(d, from + i), d, to + i); });
}

// to = scale * from. They may be the same row.
HWY_INLINE void ScaleRow(float scale, const float* from, size_t dim, float* to) {
  ForColumns(dim, [=](auto d, size_t i) RB_SIMD_LAMBDA {
    hn::StoreU(hn::Mul(hn::Set(d, scale), hn::LoadU(d, from + i)), d, to + i);
  });
}

// to += from.
HWY_INLINE void AddRow(const float* from, size_t dim, float* to) {
  ForColumns(dim, [=](auto d, size_t i) RB_SIMD_LAMBDA {
    hn::StoreU(hn::Add(hn::LoadU(d, to + i), hn::LoadU(d, from + i)), d, to + i);
  });
}

// to += scale * from.
HWY_INLINE void AddScaledRow(float scale, const float* from, size_t dim, float* to) {
  ForColumns(dim, [=](auto d, size_t i) RB_SIMD_LAMBDA {
    const auto scaled = hn::Mul(hn::Set(d, scale), hn::LoadU(d, from + i));
    hn::StoreU(hn::Add(hn::LoadU(d, to + i), scaled), d, to + i);
  });
}

// Prefetches the row that a walk over `slots[0, count)`, now at `i`, will soon reach. A slot of
// UINT32_MAX has no row. The CPU follows a long row by itself, so only its start is asked for.
HWY_INLINE void PrefetchAhead(const uint32_t* slots, size_t count, size_t i, const float* rows,
                              size_t dim) {
  constexpr size_t kRowsAhead = 12;
  constexpr size_t kFloatsInLine = 16;
  if (i + kRowsAhead >= count || slots[i + kRowsAhead] == UINT32_MAX) return;
  const float* const row = rows + slots[i + kRowsAhead] * dim;
  const size_t floats = std::min(dim, 8 * kFloatsInLine);
  for (size_t c = 0; c < floats; c += kFloatsInLine) hwy::Prefetch(row + c);
}

// 24 random bits for each column from `column` on. Part of the data format: see
// docs/internals/hashes.md.
template <typename D>
HWY_INLINE hn::Vec<hn::RebindToSigned<D>> RandomInts(D /*d*/, uint64_t key, size_t column) {
  const hn::RebindToUnsigned<D> du;
  alignas(64) static constexpr auto kStrides = [] {
    std::array<uint32_t, kPartialSums + 1> strides = {};
    for (uint32_t i = 0; i < strides.size(); ++i) strides[i] = i * 0x9e3779b9;
    return strides;
  }();
  const auto start = static_cast<uint32_t>(key + column * kStrides[1]);
  auto x = hn::Add(hn::Set(du, start), hn::Load(du, kStrides.data()));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(du, 0x85ebca6b));
  x = hn::Add(x, hn::Set(du, static_cast<uint32_t>(key >> 32)));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(du, 0xc2b2ae35));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(du, 0x85ebca6b));
  return hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<8>(x));
}

// `v`, or the nearer bound if it lies outside them.
template <typename V>
HWY_INLINE V Clip(V v, V low, V high) {
  return hn::IfThenElse(hn::Gt(v, high), high, hn::IfThenElse(hn::Lt(v, low), low, v));
}

// c[0] + x * (c[1] + x * (c[2] + ...)).
template <typename D, size_t kTerms>
HWY_INLINE hn::Vec<D> Polynomial(D d, hn::Vec<D> x, const std::array<hn::TFromD<D>, kTerms>& c) {
  auto sum = hn::Set(d, c[kTerms - 1]);
#pragma GCC unroll 16
  for (size_t i = 2; i <= kTerms; ++i) sum = hn::Add(hn::Mul(sum, x), hn::Set(d, c[kTerms - i]));
  return sum;
}

// The natural logarithm of a positive normal float or double. With x = m * 2^e and m between
// sqrt(1/2) and sqrt(2), it is e * ln 2 + 2 * atanh((m - 1) / (m + 1)), from `kTerms` terms of the
// series. Each term gains a factor of 40 or so: 4 give the precision of a float.
template <size_t kTerms, typename D>
HWY_INLINE hn::Vec<D> Log(D d, hn::Vec<D> x) {
  using T = hn::TFromD<D>;
  const hn::RebindToUnsigned<D> du;
  using Bits = hn::TFromD<decltype(du)>;
  constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  constexpr Bits kUnit = Bits{1} << kFractionBits;
  constexpr auto kOne = std::bit_cast<Bits>(T{1});
  constexpr auto kRootHalf = std::bit_cast<Bits>(std::numbers::sqrt2_v<T> / 2);
  static constexpr auto kSeries = [] {
    std::array<T, kTerms> series = {};
    for (size_t i = 0; i < kTerms; ++i) series[i] = T{2} / static_cast<T>(2 * i + 1);
    return series;
  }();

  const auto bits = hn::Add(hn::BitCast(du, x), hn::Set(du, kOne - kRootHalf));
  const auto m =
      hn::BitCast(d, hn::Add(hn::And(bits, hn::Set(du, kUnit - 1)), hn::Set(du, kRootHalf)));
  // The biased exponent, written into the fraction of 2^kFractionBits, adds itself to that number.
  const auto raised =
      hn::Or(hn::BitCast(d, hn::ShiftRight<kFractionBits>(bits)), hn::Set(d, kUnit));
  const auto e = hn::Sub(raised, hn::Set(d, kUnit + (kOne >> kFractionBits)));
  const auto s = hn::Div(hn::Sub(m, hn::Set(d, 1)), hn::Add(m, hn::Set(d, 1)));
  return hn::Add(hn::Mul(e, hn::Set(d, std::numbers::ln2_v<T>)),
                 hn::Mul(s, Polynomial(d, hn::Mul(s, s), kSeries)));
}

// The widest vector of floats that Pow takes, as it works in doubles.
using HalfWide = hn::Rebind<float, hn::CappedTag<double, kPartialSums / 2>>;

// x^power for floats x >= 0 and power >= 0, to within one unit in the last place.
template <typename D>
HWY_INLINE hn::Vec<D> Pow(D d, hn::Vec<D> x, float power) {
  const hn::Rebind<double, D> dd;
  const hn::RebindToUnsigned<decltype(dd)> du;
  static constexpr std::array<double, 10> kExpSeries = {
      1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880};
  // Adding this rounds to an integer, and leaves it in the lowest bits as a biased exponent.
  const auto rounder = hn::Set(dd, 0x1.8p52 + 1023);

  // x^power = 2^y = 2^k * exp((y - k) * ln 2), for the integer k nearest to y.
  const auto unclipped =
      hn::Mul(Log<7>(dd, hn::PromoteTo(dd, x)), hn::Set(dd, power * std::numbers::log2e));
  const auto y = Clip(unclipped, hn::Set(dd, -200), hn::Set(dd, 200));
  const auto rounded = hn::Add(y, rounder);
  const auto rest = hn::Mul(hn::Sub(y, hn::Sub(rounded, rounder)), hn::Set(dd, std::numbers::ln2));
  const auto scale = hn::BitCast(dd, hn::ShiftLeft<52>(hn::BitCast(du, rounded)));
  const auto result = hn::DemoteTo(d, hn::Mul(scale, Polynomial(dd, rest, kExpSeries)));

  // DemoteTo saturates on some targets and overflows on others.
  const auto overflowed = hn::Ge(result, hn::Set(d, std::numeric_limits<float>::max()));
  return hn::IfThenElse(
      hn::Eq(x, hn::Zero(d)), hn::Set(d, power == 0 ? 1 : 0),
      hn::IfThenElse(overflowed, hn::Set(d, std::numeric_limits<float>::infinity()), result));
}

}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
