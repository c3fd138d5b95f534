#include "client/batch/pooling.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/batch/workers.h"
#include "core/row_math.h"
#include "core/text.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/batch/pooling.cc"
#include "hwy/foreach_target.h"
#include "core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {
namespace {

using client::Plan;

// The ids at positions [begin, end) of the list.
struct Bag {
  HWY_INLINE Bag(const Plan& plan, const Bags& bags, size_t index)
      : slots(plan.slots()),
        weights(bags.weights),
        begin(bags.offsets[index]),
        end(index + 1 < bags.offsets.size() ? bags.offsets[index + 1] : slots.size()) {}

  HWY_INLINE bool IsPadding(size_t i) const { return slots[i] == Plan::kPadding; }
  HWY_INLINE float Weight(size_t i) const { return weights.empty() ? 1 : weights[i]; }
  HWY_INLINE void Prefetch(size_t i, const float* rows, size_t dim) const {
    PrefetchAhead(slots.data(), slots.size(), i, rows, dim);
  }

  // What the weighted sum is divided by.
  float Divisor(PoolMode mode) const {
    if (mode == PoolMode::kSum) return 1;
    // Weights add up as floats, so that they cancel where TensorFlow's do.
    float sum = 0;
    double squares = 0;
    for (size_t i = begin; i < end; ++i) {
      if (IsPadding(i)) continue;
      sum += Weight(i);
      squares += static_cast<double>(Weight(i)) * Weight(i);
    }
    if (mode == PoolMode::kSqrtN) return static_cast<float>(std::sqrt(squares));
    return weights.empty() ? static_cast<float>(squares) : sum;
  }

  std::span<const uint32_t> slots;
  std::span<const float> weights;
  size_t begin;
  size_t end;
};

// Writes each column's maximum and, if `kWinners`, the slot of the first id that holds it. Returns
// false, having written nothing, if the bag is empty.
template <bool kWinners>
HWY_INLINE bool FindMaxima(const Bag& bag, const float* rows, size_t dim, float* maxima,
                           uint32_t* winners) {
  bool found = false;
  for (size_t i = bag.begin; i < bag.end; ++i) {
    bag.Prefetch(i, rows, dim);
    if (bag.IsPadding(i)) continue;
    const uint32_t slot = bag.slots[i];
    const float* const row = rows + slot * dim;
    if (!found) {
      CopyRow(row, dim, maxima);
      if (kWinners) std::fill_n(winners, dim, slot);
      found = true;
      continue;
    }
    ForColumns(dim, [=](auto d, size_t c) RB_SIMD_LAMBDA {
      const auto value = hn::LoadU(d, row + c);
      const auto best = hn::LoadU(d, maxima + c);
      const auto wins = hn::Gt(value, best);
      hn::StoreU(hn::IfThenElse(wins, value, best), d, maxima + c);
      if constexpr (kWinners) {
        const hn::RebindToUnsigned<decltype(d)> du;
        const auto winner = hn::LoadU(du, winners + c);
        hn::StoreU(hn::IfThenElse(hn::RebindMask(du, wins), hn::Set(du, slot), winner), du,
                   winners + c);
      }
    });
  }
  return found;
}

// Pools the bags [begin, end).
void PoolKernel(const Plan& plan, const Bags& bags, size_t begin, size_t end, const float* rows,
                size_t dim, float* pooled) {
  pooled += begin * dim;
  for (size_t b = begin; b < end; ++b, pooled += dim) {
    const Bag bag(plan, bags, b);
    if (bags.mode == PoolMode::kMax) {
      if (!FindMaxima<false>(bag, rows, dim, pooled, nullptr)) FillRow(0, dim, pooled);
      continue;
    }
    FillRow(0, dim, pooled);
    const float divisor = bag.Divisor(bags.mode);
    if (divisor == 0) continue;
    for (size_t i = bag.begin; i < bag.end; ++i) {
      bag.Prefetch(i, rows, dim);
      if (!bag.IsPadding(i)) AddScaledRow(bag.Weight(i), rows + bag.slots[i] * dim, dim, pooled);
    }
    if (divisor == 1) continue;
    ForColumns(dim, [=](auto d, size_t c) RB_SIMD_LAMBDA {
      hn::StoreU(hn::Div(hn::LoadU(d, pooled + c), hn::Set(d, divisor)), d, pooled + c);
    });
  }
}

void MaxBackwardKernel(const Plan& plan, const Bags& bags, const float* rows, const float* gradient,
                       size_t dim, float* row_gradients) {
  FillRow(0, plan.distinct().size() * dim, row_gradients);
  std::vector<float> maxima(dim);
  std::vector<uint32_t> winners(dim);
  for (size_t b = 0; b < bags.offsets.size(); ++b, gradient += dim) {
    if (!FindMaxima<true>(Bag(plan, bags, b), rows, dim, maxima.data(), winners.data())) continue;
    for (size_t c = 0; c < dim; ++c) row_gradients[winners[c] * dim + c] += gradient[c];
  }
}

void BackwardKernel(const Plan& plan, const Bags& bags, const float* gradient, size_t dim,
                    float* row_gradients) {
  const std::span<const bool> firsts = plan.firsts();
  for (size_t b = 0; b < bags.offsets.size(); ++b, gradient += dim) {
    const Bag bag(plan, bags, b);
    const float divisor = bag.Divisor(bags.mode);
    for (size_t i = bag.begin; i < bag.end; ++i) {
      bag.Prefetch(i, row_gradients, dim);
      if (bag.IsPadding(i)) continue;
      const float share = divisor == 0 ? 0 : bag.Weight(i) / divisor;
      float* const row = row_gradients + bag.slots[i] * dim;
      if (firsts[i]) {
        ScaleRow(share, gradient, dim, row);
      } else {
        AddScaledRow(share, gradient, dim, row);
      }
    }
  }
}

// With S the weighted sum and D the divisor, the gradient of weight i is
// (g . row_i - (g . S / D) * dD/dw_i) / D.
void WeightKernel(const Plan& plan, const Bags& bags, const float* rows, const float* gradient,
                  size_t dim, float* out) {
  for (size_t b = 0; b < bags.offsets.size(); ++b, gradient += dim) {
    const Bag bag(plan, bags, b);
    const double divisor = bag.Divisor(bags.mode);
    double along_sum = 0;
    for (size_t i = bag.begin; i < bag.end; ++i) {
      bag.Prefetch(i, rows, dim);
      out[i] = bag.IsPadding(i) || divisor == 0 ? 0 : Dot(gradient, rows + bag.slots[i] * dim, dim);
      along_sum += static_cast<double>(bag.Weight(i)) * out[i];
    }
    if (bags.mode == PoolMode::kSum || divisor == 0) continue;
    for (size_t i = bag.begin; i < bag.end; ++i) {
      if (bag.IsPadding(i)) continue;
      const double slope = bags.mode == PoolMode::kMean ? 1 : bag.Weight(i) / divisor;
      out[i] = static_cast<float>((out[i] - along_sum / divisor * slope) / divisor);
    }
  }
}

}  // namespace
}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowbank::client {
namespace {

using namespace simd;  // NOLINT(google-build-using-namespace): Highway finds kernels by bare name.

HWY_EXPORT(PoolKernel);
HWY_EXPORT(MaxBackwardKernel);
HWY_EXPORT(BackwardKernel);
HWY_EXPORT(WeightKernel);

absl::Status ValidateOffsets(std::span<const int64_t> offsets, size_t ids) {
  if (offsets.empty()) {
    if (ids == 0) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrFormat("there are %d ids but no offsets, so no bag holds them", ids));
  }
  if (offsets[0] != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("offsets[0] is %d, but the first bag must start at 0", offsets[0]));
  }
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] < offsets[i - 1]) {
      return absl::InvalidArgumentError(
          absl::StrFormat("offsets[%d] is %d, below the %d before it, but offsets must never fall",
                          i, offsets[i], offsets[i - 1]));
    }
    if (static_cast<size_t>(offsets[i]) > ids) {
      return absl::InvalidArgumentError(
          absl::StrFormat("offsets[%d] is %d, past the end of the %d ids", i, offsets[i], ids));
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateWeights(std::span<const float> weights, PoolMode mode, size_t ids) {
  if (weights.empty()) return absl::OkStatus();
  if (mode == PoolMode::kMax) return absl::InvalidArgumentError("max pooling takes no weights");
  if (weights.size() != ids) {
    return absl::InvalidArgumentError(
        absl::StrFormat("there are %d weights for %d ids", weights.size(), ids));
  }
  if (AllFinite(weights.data(), weights.size())) return absl::OkStatus();
  const auto bad = std::ranges::find_if(weights, [](float w) { return !std::isfinite(w); });
  return absl::InvalidArgumentError(absl::StrFormat("weights[%d] is %s, but must be finite",
                                                    bad - weights.begin(), FormatNumber(*bad)));
}

}  // namespace

absl::Status ValidateBags(const Bags& bags, size_t ids) {
  if (bags.mode < PoolMode::kSum || bags.mode > PoolMode::kMax) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d is not a pooling mode", static_cast<int>(bags.mode)));
  }
  if (absl::Status status = ValidateOffsets(bags.offsets, ids); !status.ok()) return status;
  return ValidateWeights(bags.weights, bags.mode, ids);
}

void Pool(const Plan& plan, const Bags& bags, const float* rows, int dim, float* pooled) {
  ShareRanges(bags.offsets.size(), plan.slots().size() * dim, [&](size_t begin, size_t end) {
    HWY_DYNAMIC_DISPATCH(PoolKernel)(plan, bags, begin, end, rows, dim, pooled);
  });
}

void PoolBackward(const Plan& plan, const Bags& bags, const float* rows,
                  const float* pooled_gradient, int dim, float* row_gradients) {
  if (bags.mode == PoolMode::kMax) {
    HWY_DYNAMIC_DISPATCH(MaxBackwardKernel)(plan, bags, rows, pooled_gradient, dim, row_gradients);
  } else {
    HWY_DYNAMIC_DISPATCH(BackwardKernel)(plan, bags, pooled_gradient, dim, row_gradients);
  }
}

void PoolWeightGradients(const Plan& plan, const Bags& bags, const float* rows,
                         const float* pooled_gradient, int dim, float* weight_gradients) {
  HWY_DYNAMIC_DISPATCH(WeightKernel)(plan, bags, rows, pooled_gradient, dim, weight_gradients);
}

}  // namespace rowbank::client
#endif
