#include "server/rows/optimizer.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <variant>

#include "core/row_layout.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/rows/optimizer.cc"
#include "hwy/foreach_target.h"
#include "core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {
namespace {

// One update of one row. `before` and `after` hold the values, then the state. It has its own copy
// of the constants, so that the compiler knows that no store changes them.
struct Update {
  template <typename D>
  HWY_INLINE hn::Vec<D> Gradient(D d, size_t i) const {
    const auto decay = hn::Mul(hn::Set(d, c.l2_decay), hn::LoadU(d, before + i));
    return hn::Add(hn::LoadU(d, gradient + i), decay);
  }

  template <typename D>
  HWY_INLINE hn::Vec<D> Value(D d, size_t i) const {
    return hn::Mul(hn::Set(d, c.shrink), hn::LoadU(d, before + i));
  }

  // Writes values or state, and returns their check for CheckColumns.
  template <typename D>
  HWY_INLINE hn::Vec<D> Write(D d, size_t i, hn::Vec<D> result) const {
    hn::StoreU(result, d, after + i);
    return NanUnlessFinite(result);
  }

  // Moves the values by `rate` against `direction`.
  template <typename D>
  HWY_INLINE hn::Vec<D> Descend(D d, size_t i, float rate, hn::Vec<D> direction) const {
    return Write(d, i, hn::Sub(Value(d, i), hn::Mul(hn::Set(d, rate), direction)));
  }

  server::UpdateConstants c;
  const float* before;
  const float* gradient;
  float* after;
};

// a / b, but 0 / 0 is zero.
template <typename V>
HWY_INLINE V Ratio(V a, V b) {
  return hn::IfThenZeroElse(hn::Eq(a, hn::Zero(hn::DFromV<V>())), hn::Div(a, b));
}

// A moving average, rounded as torch.optim.SparseAdam rounds it.
template <typename D>
HWY_INLINE hn::Vec<D> Blend(D d, hn::Vec<D> average, hn::Vec<D> sample, float gain) {
  return hn::Add(average, hn::Mul(hn::Sub(sample, average), hn::Set(d, gain)));
}

HWY_INLINE float MeanSquareGradient(const Update& u) {
  const float sum = SumColumns(u.c.dim, [&](auto d, size_t i) RB_SIMD_LAMBDA {
    const auto g = u.Gradient(d, i);
    return hn::Mul(g, g);
  });
  return sum / static_cast<float>(u.c.dim);
}

// The rate of a row-wise optimizer, rate / (sqrt(moment) + eps), which may be 0 / 0 or x / 0.
HWY_INLINE float RowRate(const Update& u, float moment) {
  return u.c.rate == 0 ? 0 : u.c.rate / (std::sqrt(moment) + u.c.eps);
}

// As Update::Descend, but a zero direction stays put even at an infinite rate.
template <typename D>
HWY_INLINE hn::Vec<D> DescendRow(const Update& u, D d, size_t i, float rate, hn::Vec<D> direction) {
  const auto step =
      hn::IfThenZeroElse(hn::Eq(direction, hn::Zero(d)), hn::Mul(hn::Set(d, rate), direction));
  return u.Write(d, i, hn::Sub(u.Value(d, i), step));
}

HWY_INLINE bool SgdRule(const Update& u) {
  return CheckColumns(u.c.dim, [&](auto d, size_t i) RB_SIMD_LAMBDA {
    return u.Descend(d, i, u.c.rate, u.Gradient(d, i));
  });
}

template <bool kNesterov>
HWY_INLINE bool MomentumRule(const Update& u) {
  const size_t dim = u.c.dim;
  return CheckColumns(dim, [&](auto d, size_t i) RB_SIMD_LAMBDA {
    const auto g = u.Gradient(d, i);
    const auto momentum = hn::Set(d, u.c.momentum);
    const auto velocity = hn::Add(hn::Mul(momentum, hn::LoadU(d, u.before + dim + i)), g);
    const auto direction = kNesterov ? hn::Add(g, hn::Mul(momentum, velocity)) : velocity;
    const auto check = u.Descend(d, i, u.c.rate, direction);
    return hn::Or(check, u.Write(d, dim + i, velocity));
  });
}

HWY_INLINE bool AdagradRule(const Update& u) {
  const size_t dim = u.c.dim;
  return CheckColumns(dim, [&](auto d, size_t i) RB_SIMD_LAMBDA {
    const auto g = u.Gradient(d, i);
    const auto sum = hn::Add(hn::LoadU(d, u.before + dim + i), hn::Mul(g, g));
    const auto direction = Ratio(g, hn::Add(hn::Sqrt(sum), hn::Set(d, u.c.eps)));
    const auto check = u.Descend(d, i, u.c.rate, direction);
    return hn::Or(check, u.Write(d, dim + i, sum));
  });
}

HWY_INLINE bool RowwiseAdagradRule(const Update& u) {
  const size_t dim = u.c.dim;
  const float sum = u.before[dim] + MeanSquareGradient(u);
  u.after[dim] = sum;
  const float rate = RowRate(u, sum);
  return std::isfinite(sum) && CheckColumns(dim, [&](auto d, size_t i) RB_SIMD_LAMBDA {
           return DescendRow(u, d, i, rate, u.Gradient(d, i));
         });
}

HWY_INLINE bool AdamRule(const Update& u) {
  const size_t dim = u.c.dim;
  return CheckColumns(dim, [&](auto d, size_t i) RB_SIMD_LAMBDA {
    const auto g = u.Gradient(d, i);
    const auto m = Blend(d, hn::LoadU(d, u.before + dim + i), g, u.c.gain1);
    const auto v = Blend(d, hn::LoadU(d, u.before + 2 * dim + i), hn::Mul(g, g), u.c.gain2);
    const auto direction = Ratio(m, hn::Add(hn::Sqrt(v), hn::Set(d, u.c.eps)));
    const auto check = u.Descend(d, i, u.c.rate, direction);
    return hn::Or(check, hn::Or(u.Write(d, dim + i, m), u.Write(d, 2 * dim + i, v)));
  });
}

HWY_INLINE bool RowwiseAdamRule(const Update& u) {
  const size_t dim = u.c.dim;
  const float old_v = u.before[2 * dim];
  const float v = old_v + (MeanSquareGradient(u) - old_v) * u.c.gain2;
  u.after[2 * dim] = v;
  const float rate = RowRate(u, v);
  return std::isfinite(v) && CheckColumns(dim, [&](auto d, size_t i) RB_SIMD_LAMBDA {
           const auto m = Blend(d, hn::LoadU(d, u.before + dim + i), u.Gradient(d, i), u.c.gain1);
           const auto check = DescendRow(u, d, i, rate, m);
           return hn::Or(check, u.Write(d, dim + i, m));
         });
}

template <bool kSquareRoot, typename D>
HWY_INLINE hn::Vec<D> FtrlPower(D d, hn::Vec<D> n, float power) {
  if constexpr (kSquareRoot) {
    return hn::Sqrt(n);
  } else {
    return Pow(d, n, power);
  }
}

template <bool kSquareRoot>
HWY_INLINE bool FtrlRule(const Update& u) {
  using Tag = std::conditional_t<kSquareRoot, Wide, HalfWide>;
  const size_t dim = u.c.dim;
  return CheckColumns<Tag>(dim, [&](auto d, size_t i) RB_SIMD_LAMBDA {
    const auto g = u.Gradient(d, i);
    const auto w = u.Value(d, i);
    const auto rate = hn::Set(d, u.c.rate);
    const auto old_n = hn::LoadU(d, u.before + dim + i);
    const auto n = hn::Add(old_n, hn::Mul(g, g));
    const auto raised = FtrlPower<kSquareRoot>(d, n, u.c.power);
    const auto sigma = hn::Div(hn::Sub(raised, FtrlPower<kSquareRoot>(d, old_n, u.c.power)), rate);
    const auto shrunk = hn::Add(g, hn::Mul(hn::Set(d, u.c.twice_shrinkage), w));
    const auto z =
        hn::Add(hn::LoadU(d, u.before + 2 * dim + i), hn::Sub(shrunk, hn::Mul(sigma, w)));
    const auto quadratic = hn::Add(hn::Div(raised, rate), hn::Set(d, u.c.twice_l2));
    const auto excess = hn::Sub(Clip(z, hn::Set(d, -u.c.l1), hn::Set(d, u.c.l1)), z);
    const auto check = u.Write(d, i, Ratio(excess, quadratic));
    return hn::Or(check, hn::Or(u.Write(d, dim + i, n), u.Write(d, 2 * dim + i, z)));
  });
}

HWY_NOINLINE void LimitNorm(float max_norm, size_t dim, float* values) {
  const float squares = Dot(values, values, dim);
  if (std::isfinite(squares) && max_norm > 1e-15F) {
    const float norm = std::sqrt(squares);
    if (norm > max_norm) ScaleRow(max_norm / norm, values, dim, values);
    return;
  }
  // The squares overflow or vanish as floats.
  double sum = 0;
  for (size_t i = 0; i < dim; ++i) sum += static_cast<double>(values[i]) * values[i];
  const double norm = std::sqrt(sum);
  if (norm <= max_norm) return;
  for (size_t i = 0; i < dim; ++i) values[i] = static_cast<float>(values[i] * (max_norm / norm));
}

template <bool (*kRule)(const Update&)>
bool Kernel(const server::UpdateConstants& constants, const float* before, const float* gradient,
            float* after) {
  const Update update = {constants, before, gradient, after};
  if (!kRule(update)) return false;
  if (constants.max_norm > 0) LimitNorm(constants.max_norm, constants.dim, after);
  return true;
}

auto* ChooseKernel(const Optimizer& optimizer) {
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    if (sgd->momentum == 0) return &Kernel<SgdRule>;
    if (sgd->nesterov) return &Kernel<MomentumRule<true>>;
    return &Kernel<MomentumRule<false>>;
  }
  if (std::holds_alternative<Adagrad>(optimizer)) return &Kernel<AdagradRule>;
  if (std::holds_alternative<RowwiseAdagrad>(optimizer)) return &Kernel<RowwiseAdagradRule>;
  if (std::holds_alternative<Adam>(optimizer)) return &Kernel<AdamRule>;
  if (std::holds_alternative<RowwiseAdam>(optimizer)) return &Kernel<RowwiseAdamRule>;
  if (std::get<Ftrl>(optimizer).lr_power == -0.5) return &Kernel<FtrlRule<true>>;
  return &Kernel<FtrlRule<false>>;
}

}  // namespace
}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowbank::simd {
namespace {

HWY_EXPORT(ChooseKernel);

auto* KernelFor(const Optimizer& optimizer) {
  return HWY_DYNAMIC_DISPATCH(ChooseKernel)(optimizer);
}

}  // namespace
}  // namespace rowbank::simd

namespace rowbank::server {
namespace {

// 1 - beta^step, by repeated squaring, because libm's pow differs between systems.
double BiasCorrection(double beta, int64_t step) {
  double power = 1;
  for (; step > 0; step /= 2, beta *= beta) {
    if (step % 2 == 1) power *= beta;
  }
  return 1 - power;
}

template <typename Kind>
UpdateConstants ConstantsOf(const Kind& kind, int dim, int64_t step, double lr) {
  UpdateConstants c = {.dim = static_cast<size_t>(dim)};
  if constexpr (requires { kind.lr_decay; }) {
    lr /= 1 + static_cast<double>(step - 1) * kind.lr_decay;
  }
  c.rate = static_cast<float>(lr);
  if (kind.decoupled_weight_decay) {
    c.shrink = static_cast<float>(1 - lr * kind.weight_decay);
  } else {
    c.l2_decay = static_cast<float>(kind.weight_decay);
  }
  c.max_norm = static_cast<float>(kind.max_norm);
  if constexpr (requires { kind.eps; }) c.eps = static_cast<float>(kind.eps);
  if constexpr (std::is_same_v<Kind, Sgd>) c.momentum = static_cast<float>(kind.momentum);
  if constexpr (requires { kind.beta1; }) {
    const double root = std::sqrt(BiasCorrection(kind.beta2, step));
    c.rate = static_cast<float>(lr * root / BiasCorrection(kind.beta1, step));
    c.gain1 = static_cast<float>(1 - kind.beta1);
    c.gain2 = static_cast<float>(1 - kind.beta2);
    // FBGEMM adds eps to the corrected root, and SparseAdam to the uncorrected one.
    if (std::is_same_v<Kind, RowwiseAdam>) c.eps = static_cast<float>(kind.eps * root);
  }
  if constexpr (std::is_same_v<Kind, Ftrl>) {
    c.power = static_cast<float>(-kind.lr_power);
    c.l1 = static_cast<float>(kind.l1);
    c.twice_l2 = static_cast<float>(2 * kind.l2 + kind.beta / lr);
    c.twice_shrinkage = static_cast<float>(2 * kind.l2_shrinkage);
  }
  return c;
}

}  // namespace

void InitializeState(const Optimizer& optimizer, int dim, float* state) {
  const int floats = StateFloats(optimizer, dim);
  std::fill_n(state, floats, 0.0F);
  std::visit(
      [&](const auto& kind) {
        // The accumulators come first.
        if constexpr (requires { kind.initial_accumulator_value; }) {
          if (kind.initial_accumulator_value == 0) return;
          std::fill_n(state, std::min(floats, dim),
                      static_cast<float>(kind.initial_accumulator_value));
        }
      },
      optimizer);
}

RowUpdater::RowUpdater(const Optimizer& optimizer, int dim, int64_t step, std::optional<double> lr)
    : constants_(std::visit(
          [&](const auto& kind) { return ConstantsOf(kind, dim, step, lr.value_or(kind.lr)); },
          optimizer)),
      kernel_(simd::KernelFor(optimizer)) {}

}  // namespace rowbank::server
#endif
