#include "core/dtype.h"

#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/row_math.h"
#include "core/text.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/dtype.cc"
#include "hwy/foreach_target.h"
#include "core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {
namespace {

// Highway's own conversions follow IEEE 754 only where the CPU has them. Elsewhere they truncate,
// and know no infinity.
constexpr bool kHasF16c = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

// Below, a value of 16 bits lies in the lower half of an int32 lane.
template <typename D>
using Ints = hn::RebindToSigned<D>;

template <typename D>
HWY_INLINE hn::Vec<Ints<D>> Int(D /*d*/, int32_t value) {
  return hn::Set(Ints<D>(), value);
}

template <typename D>
HWY_INLINE hn::Vec<Ints<D>> LoadHalves(D /*d*/, const char* packed, size_t i) {
  const auto* const halves = reinterpret_cast<const uint16_t*>(packed + 2 * i);
  return hn::PromoteTo(Ints<D>(), hn::LoadU(hn::Rebind<uint16_t, D>(), halves));
}

// Stores `magnitude` with the sign of `x`.
template <typename D>
HWY_INLINE void StoreHalves(D d, hn::Vec<D> x, hn::Vec<Ints<D>> magnitude, char* packed, size_t i) {
  const hn::Rebind<uint16_t, D> d16;
  const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(Ints<D>(), x)), Int(d, 0x8000));
  hn::StoreU(hn::DemoteTo(d16, hn::Or(sign, magnitude)), d16,
             reinterpret_cast<uint16_t*>(packed + 2 * i));
}

// For CheckColumns: zero where |x| <= limit, and not zero elsewhere.
template <typename D>
HWY_INLINE hn::Vec<D> Beyond(D d, hn::Vec<D> x, float limit) {
  return hn::IfThenZeroElse(hn::Le(hn::Abs(x), hn::Set(d, limit)), hn::Set(d, 1));
}

// The bits of |x|, or of `limit` if that is less, so that no sum below overflows.
template <typename D>
HWY_INLINE hn::Vec<Ints<D>> MagnitudeOf(D d, hn::Vec<D> x, float limit) {
  return hn::Min(hn::BitCast(Ints<D>(), hn::Abs(x)), Int(d, std::bit_cast<int32_t>(limit)));
}

struct Float16 {
  static constexpr float kLargest = LargestOf(Dtype::kFloat16);
  static constexpr float kLargestRounded = 0x1.ffdffep15F;  // Just under 65,520.

  template <typename D>
  static HWY_INLINE hn::Vec<D> Load(D d, const char* packed, size_t i) {
    if constexpr (kHasF16c) {
      const auto* const halves = reinterpret_cast<const hwy::float16_t*>(packed + 2 * i);
      return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(), halves));
    } else {
      const auto bits = LoadHalves(d, packed, i);
      const auto magnitude = hn::And(bits, Int(d, 0x7fff));
      const auto bias =
          hn::IfThenElse(hn::Lt(magnitude, Int(d, 0x7c00)), Int(d, 112 << 23), Int(d, 224 << 23));
      const auto normal = hn::Add(hn::ShiftLeft<13>(magnitude), bias);
      const auto small = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F));
      const auto value =
          hn::IfThenElse(hn::Lt(magnitude, Int(d, 0x400)), hn::BitCast(Ints<D>(), small), normal);
      return hn::BitCast(d, hn::Or(value, hn::ShiftLeft<16>(hn::Xor(bits, magnitude))));
    }
  }

  // `round` makes a whole number of |x| as measured in the gaps between its neighbours. That is
  // less than 2048, and exact.
  template <typename D, typename Round>
  static HWY_INLINE hn::Vec<Ints<D>> Rounded(D d, hn::Vec<D> x, const Round& round) {
    const auto magnitude = MagnitudeOf(d, x, kLargestRounded);
    const auto exponent = hn::Max(hn::ShiftRight<23>(magnitude), Int(d, 127 - 14));
    const auto scale = hn::BitCast(d, hn::ShiftLeft<23>(hn::Sub(Int(d, 2 * 127 + 10), exponent)));
    return hn::Add(hn::ShiftLeft<10>(hn::Sub(exponent, Int(d, 127 - 14))),
                   round(hn::Mul(hn::BitCast(d, magnitude), scale)));
  }

  template <typename D>
  static HWY_INLINE void StoreNearest(D d, hn::Vec<D> x, char* packed, size_t i) {
    if constexpr (kHasF16c) {
      const hn::Rebind<hwy::float16_t, D> d16;
      hn::StoreU(hn::DemoteTo(d16, x), d16, reinterpret_cast<hwy::float16_t*>(packed + 2 * i));
    } else {
      const auto round = [](auto gaps) RB_SIMD_LAMBDA { return hn::NearestInt(gaps); };
      StoreHalves(d, x, Rounded(d, x, round), packed, i);
    }
  }

  template <typename D>
  static HWY_INLINE hn::Vec<Ints<D>> Stochastic(D d, hn::Vec<D> x, hn::Vec<Ints<D>> random) {
    return Rounded(d, x, [&](auto gaps) RB_SIMD_LAMBDA {
      const auto whole = hn::ConvertTo(Ints<D>(), gaps);
      const auto odds = hn::Mul(hn::Sub(gaps, hn::ConvertTo(d, whole)), hn::Set(d, 0x1p24F));
      const auto up = hn::RebindMask(Ints<D>(), hn::Lt(hn::ConvertTo(d, random), odds));
      return hn::Sub(whole, hn::VecFromMask(Ints<D>(), up));
    });
  }
};

struct Bfloat16 {
  static constexpr float kLargest = LargestOf(Dtype::kBfloat16);
  static constexpr float kLargestRounded = 0x1.fefffep127F;

  template <typename D>
  static HWY_INLINE hn::Vec<D> Load(D d, const char* packed, size_t i) {
    return hn::BitCast(d, hn::ShiftLeft<16>(LoadHalves(d, packed, i)));
  }

  template <typename D>
  static HWY_INLINE void StoreNearest(D d, hn::Vec<D> x, char* packed, size_t i) {
    const auto magnitude = MagnitudeOf(d, x, kLargestRounded);
    const auto half = hn::Add(Int(d, 0x7fff), hn::And(hn::ShiftRight<16>(magnitude), Int(d, 1)));
    StoreHalves(d, x, hn::ShiftRight<16>(hn::Add(magnitude, half)), packed, i);
  }

  // The sum carries if the 16 bits that are cut off exceed the upper 16 random ones.
  template <typename D>
  static HWY_INLINE hn::Vec<Ints<D>> Stochastic(D d, hn::Vec<D> x, hn::Vec<Ints<D>> random) {
    const auto lift = hn::Sub(Int(d, 0xffff), hn::ShiftRight<8>(random));
    return hn::ShiftRight<16>(hn::Add(MagnitudeOf(d, x, kLargest), lift));
  }
};

template <typename Function>
HWY_INLINE auto WithHalf(Dtype dtype, const Function& function) {
  return dtype == Dtype::kFloat16 ? function(Float16()) : function(Bfloat16());
}

void UnpackKernel(Dtype dtype, const char* packed, size_t count, float* values) {
  WithHalf(dtype, [=](auto half) RB_SIMD_LAMBDA {
    ForColumns(count, [=](auto d, size_t i)
                          RB_SIMD_LAMBDA { hn::StoreU(half.Load(d, packed, i), d, values + i); });
  });
}

bool NearestKernel(Dtype dtype, const float* values, size_t count, char* packed) {
  return WithHalf(dtype, [=](auto half) RB_SIMD_LAMBDA {
    return CheckColumns(count, [=](auto d, size_t i) RB_SIMD_LAMBDA {
      const auto x = hn::LoadU(d, values + i);
      half.StoreNearest(d, x, packed, i);
      return Beyond(d, x, half.kLargestRounded);
    });
  });
}

bool StochasticKernel(Dtype dtype, const float* values, size_t count, uint64_t key, char* packed) {
  return WithHalf(dtype, [=](auto half) RB_SIMD_LAMBDA {
    return CheckColumns(count, [=](auto d, size_t i) RB_SIMD_LAMBDA {
      const auto x = hn::LoadU(d, values + i);
      StoreHalves(d, x, half.Stochastic(d, x, RandomInts(d, key, i)), packed, i);
      return Beyond(d, x, half.kLargest);
    });
  });
}

}  // namespace
}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowbank {

using namespace simd;  // NOLINT(google-build-using-namespace): Highway finds kernels by bare name.

namespace {

HWY_EXPORT(UnpackKernel);
HWY_EXPORT(NearestKernel);
HWY_EXPORT(StochasticKernel);

// In the order of the enumerators.
constexpr std::array<const char*, 3> kNames = {"float32", "float16", "bfloat16"};

}  // namespace

std::string_view NameOf(Dtype dtype) { return kNames[static_cast<size_t>(dtype)]; }

absl::StatusOr<Dtype> DtypeNamed(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (name == kNames[i]) return static_cast<Dtype>(i);
  }
  return absl::InvalidArgumentError(absl::StrFormat("there is no dtype named %s; choose from %s",
                                                    Quoted(name), absl::StrJoin(kNames, ", ")));
}

absl::Status Validate(Dtype dtype) {
  if (static_cast<size_t>(dtype) < kNames.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("dtype %d is unknown to this version of Rowbank, which has %s",
                      static_cast<int>(dtype), absl::StrJoin(kNames, ", ")));
}

void Unpack(Dtype dtype, const char* packed, size_t count, float* values) {
  if (dtype != Dtype::kFloat32) {
    HWY_DYNAMIC_DISPATCH(UnpackKernel)(dtype, packed, count, values);
  } else if (count > 0) {
    std::memcpy(values, packed, count * sizeof(float));
  }
}

bool PackNearest(Dtype dtype, const float* values, size_t count, char* packed) {
  if (dtype != Dtype::kFloat32) {
    return HWY_DYNAMIC_DISPATCH(NearestKernel)(dtype, values, count, packed);
  }
  if (count > 0) std::memcpy(packed, values, count * sizeof(float));
  return AllFinite(values, count);
}

size_t FindUnfit(Dtype dtype, const float* values, size_t count) {
  constexpr size_t kBlock = 1024;
  std::array<char, kBlock * sizeof(float)> packed;
  size_t i = 0;
  while (count - i >= kBlock && PackNearest(dtype, values + i, kBlock, packed.data())) i += kBlock;
  while (i < count && PackNearest(dtype, values + i, 1, packed.data())) ++i;
  return i;
}

bool PackStochastic(Dtype dtype, const float* values, size_t count, uint64_t key, char* packed) {
  if (dtype == Dtype::kFloat32) return PackNearest(dtype, values, count, packed);
  return HWY_DYNAMIC_DISPATCH(StochasticKernel)(dtype, values, count, key, packed);
}

}  // namespace rowbank
#endif
