#include "core/initializer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <variant>

#include "core/ids.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/initializer.cc"
#include "hwy/foreach_target.h"
#include "core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {
namespace {

template <typename D>
HWY_INLINE hn::Vec<D> RandomBits(D d, uint64_t key, size_t column) {
  return hn::ConvertTo(d, RandomInts(d, key, column));
}

// Values from `lowest` to `highest`, both included.
void UniformKernel(uint64_t key, float lowest, float highest, size_t dim, float* out) {
  const float width = highest - lowest;
  ForColumns(dim, [=](auto d, size_t i) RB_SIMD_LAMBDA {
    const auto unit = hn::Mul(RandomBits(d, key, i), hn::Set(d, 0x1p-24F));
    const auto value = hn::Add(hn::Set(d, lowest), hn::Mul(unit, hn::Set(d, width)));
    hn::StoreU(Clip(value, hn::Set(d, lowest), hn::Set(d, highest)), d, out + i);
  });
}

// sqrt(2) * erfinv(v) / v as a polynomial in sqrt(1.5 - ln(1 - v^2)) - 2, fitted to within 6e-6
// of its value for |v| <= 1 - 2^-24.
constexpr std::array<float, 10> kQuantile = {
    2.1233244F,  1.3951879F,     0.25381535F,   -0.16035949F,  -0.008852786F,
    0.04833825F, -0.0077137672F, -0.011417985F, 0.0058157374F, -0.0008375633F};

// Draws from the central `mass` of a normal distribution, by inverting its distribution function.
// The work is cut into passes with short chains of dependence, which the CPU can overlap.
void NormalKernel(uint64_t key, float mass, float mean, float deviation, size_t dim, float* out) {
  constexpr size_t kBlock = 128;
  alignas(64) std::array<float, kBlock> scratch;
  float* const t = scratch.data();
  const float scale = mass * 0x1p-23F;
  for (size_t first = 0; first < dim; first += kBlock) {
    const size_t count = std::min(kBlock, dim - first);
    float* const v = out + first;
    ForColumns(count, [=](auto d, size_t i) RB_SIMD_LAMBDA {
      const auto centred = hn::Sub(RandomBits(d, key, first + i), hn::Set(d, 0x1p23F - 0.5F));
      hn::StoreU(hn::Mul(centred, hn::Set(d, scale)), d, v + i);
    });
    ForColumns(count, [=](auto d, size_t i) RB_SIMD_LAMBDA {
      const auto x = hn::LoadU(d, v + i);
      const auto one = hn::Set(d, 1);
      hn::Store(Log<4>(d, hn::Mul(hn::Sub(one, x), hn::Add(one, x))), d, t + i);
    });
    ForColumns(count, [=](auto d, size_t i) RB_SIMD_LAMBDA {
      const auto root = hn::Sqrt(hn::Sub(hn::Set(d, 1.5F), hn::Load(d, t + i)));
      const auto ratio = Polynomial(d, hn::Sub(root, hn::Set(d, 2)), kQuantile);
      const auto z = hn::Mul(ratio, hn::LoadU(d, v + i));
      hn::StoreU(hn::Add(hn::Set(d, mean), hn::Mul(hn::Set(d, deviation), z)), d, v + i);
    });
  }
}

}  // namespace
}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowbank {
namespace simd {
namespace {

HWY_EXPORT(UniformKernel);
HWY_EXPORT(NormalKernel);

// The largest float below `x`.
float Below(float x) {
  if (x == 0) return -0x1p-149F;
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::bit_cast<float>(x > 0 ? bits - 1 : bits + 1);
}

struct RowWriter {
  void operator()(const Zeros& /*init*/) const { std::fill_n(out, dim, 0.0F); }

  void operator()(const Constant& init) const {
    std::fill_n(out, dim, static_cast<float>(init.value));
  }

  // The values lie in [low, high) whether the bounds are read as doubles or rounded to floats.
  void operator()(const Uniform& init) const {
    auto lowest = static_cast<float>(init.low);
    if (lowest < init.low) lowest = -Below(-lowest);
    const float highest = Below(static_cast<float>(init.high));
    HWY_DYNAMIC_DISPATCH(UniformKernel)(key, lowest, highest, dim, out);
  }

  void operator()(const Normal& init) const { WriteNormal(1, init.mean, init.std); }

  // Just under erf(sqrt(2)), the mass within two deviations, so that no error leaves them.
  void operator()(const TruncatedNormal& init) const {
    WriteNormal(0.954497F, init.mean, init.std);
  }

  void WriteNormal(float mass, double mean, double deviation) const {
    const auto kernel = HWY_DYNAMIC_DISPATCH(NormalKernel);
    kernel(key, mass, static_cast<float>(mean), static_cast<float>(deviation), dim, out);
  }

  uint64_t key;
  size_t dim;
  float* out;
};

}  // namespace
}  // namespace simd

uint64_t RandomKey(uint64_t seed, int64_t id) {
  return Mix64(Mix64(seed) + static_cast<uint64_t>(id));
}

void InitializeRow(const Initializer& init, uint64_t seed, int64_t id, int dim, float* out) {
  std::visit(simd::RowWriter{RandomKey(seed, id), static_cast<size_t>(dim), out}, init);
}

void InitializeEntries(const Initializer& init, uint64_t seed, int64_t id,
                       std::span<const int32_t> columns, float* out) {
  const uint64_t key = Mix64(Mix64(seed) + static_cast<uint64_t>(id));
  for (size_t begin = 0, end = 0; begin < columns.size(); begin = end) {
    for (++end; end < columns.size() && columns[end] - 1 == columns[end - 1];) ++end;
    // A column only moves the lower half of the key on, so a run of them is the start of a row.
    const auto lower = static_cast<uint32_t>(key + uint64_t{0x9e3779b9} * columns[begin]);
    std::visit(simd::RowWriter{key >> 32 << 32 | lower, end - begin, out + begin}, init);
  }
}

}  // namespace rowbank
#endif
