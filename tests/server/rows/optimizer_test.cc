#include "server/rows/optimizer.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "core/row_layout.h"
#include "gtest/gtest.h"
#include "tests/support/simd.h"

namespace rowbank::server {
namespace {

using test::AllNear;
using test::OnEveryTarget;
using test::RandomFloats;
using Doubles = std::vector<double>;
using Floats = std::vector<float>;

double MeanSquare(const Doubles& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum / static_cast<double>(values.size());
}

// The published formulas, in doubles: `w` is the row, `g` its gradient and `s` its state.
struct Reference {
  void Rule(const Sgd& o) {
    for (size_t i = 0; i < dim; ++i) {
      if (o.momentum != 0) {
        s[i] = o.momentum * s[i] + g[i];
        g[i] = o.nesterov ? g[i] + o.momentum * s[i] : s[i];
      }
      w[i] -= lr * g[i];
    }
  }
  void Rule(const Adagrad& o) {
    for (size_t i = 0; i < dim; ++i) {
      s[i] += g[i] * g[i];
      w[i] -= lr * g[i] / (std::sqrt(s[i]) + o.eps);
    }
  }
  void Rule(const RowwiseAdagrad& o) {
    s[0] += MeanSquare(g);
    for (size_t i = 0; i < dim; ++i) w[i] -= lr * g[i] / (std::sqrt(s[0]) + o.eps);
  }
  void Rule(const Adam& o) {
    const double rate = lr * std::sqrt(1 - std::pow(o.beta2, t)) / (1 - std::pow(o.beta1, t));
    for (size_t i = 0; i < dim; ++i) {
      s[i] = o.beta1 * s[i] + (1 - o.beta1) * g[i];
      s[dim + i] = o.beta2 * s[dim + i] + (1 - o.beta2) * g[i] * g[i];
      w[i] -= rate * s[i] / (std::sqrt(s[dim + i]) + o.eps);
    }
  }
  void Rule(const RowwiseAdam& o) {
    s[dim] = o.beta2 * s[dim] + (1 - o.beta2) * MeanSquare(g);
    for (size_t i = 0; i < dim; ++i) {
      s[i] = o.beta1 * s[i] + (1 - o.beta1) * g[i];
      w[i] -= lr * s[i] / (1 - std::pow(o.beta1, t)) /
              (std::sqrt(s[dim] / (1 - std::pow(o.beta2, t))) + o.eps);
    }
  }
  void Rule(const Ftrl& o) {
    for (size_t i = 0; i < dim; ++i) {
      const double old_root = std::pow(s[i], -o.lr_power);
      s[i] += g[i] * g[i];
      const double root = std::pow(s[i], -o.lr_power);
      double& z = s[dim + i];
      z += g[i] + 2 * o.l2_shrinkage * w[i] - (root - old_root) * w[i] / lr;
      w[i] = (std::clamp(z, -o.l1, o.l1) - z) / ((root + o.beta) / lr + 2 * o.l2);
    }
  }

  template <typename Kind>
  void Step(const Kind& o, const Floats& gradient, int64_t step) {
    g.assign(gradient.begin(), gradient.end());
    t = static_cast<double>(step);
    lr = o.lr;
    if constexpr (requires { o.lr_decay; }) lr /= 1 + (t - 1) * o.lr_decay;
    for (size_t i = 0; i < dim; ++i) {
      if (o.decoupled_weight_decay) {
        w[i] *= 1 - lr * o.weight_decay;
      } else {
        g[i] += o.weight_decay * w[i];
      }
    }
    Rule(o);
    const double norm = std::sqrt(MeanSquare(w) * static_cast<double>(dim));
    if (o.max_norm == 0 || norm <= o.max_norm) return;
    for (double& value : w) value *= o.max_norm / norm;
  }

  size_t dim;
  Doubles w, s, g;
  double lr, t;
};

Floats WithState(const Optimizer& optimizer, Floats row) {
  const auto dim = static_cast<int>(row.size());
  row.resize(dim + StateFloats(optimizer, dim), NAN);
  InitializeState(optimizer, dim, row.data() + dim);
  return row;
}

// The values and state after the step, or nothing if it was refused.
Floats Apply(const Optimizer& optimizer, const Floats& before, const Floats& gradient,
             int64_t step = 1, std::optional<double> lr = {}) {
  return OnEveryTarget([&] {
    Floats after(before.size() + 1, 7);
    const RowUpdater updater(optimizer, static_cast<int>(gradient.size()), step, lr);
    const bool finite = updater.Apply(before.data(), gradient.data(), after.data());
    EXPECT_EQ(after.back(), 7) << "it wrote past the row";
    after.resize(finite ? before.size() : 0);
    return after;
  });
}

std::vector<Optimizer> EveryRule() {
  return {Sgd{.lr = 0.1},
          Sgd{.lr = 0.1, .momentum = 0.9},
          Sgd{.lr = 0.1, .momentum = 0.9, .nesterov = true},
          Adagrad{.lr = 0.1, .lr_decay = 0.1, .initial_accumulator_value = 0.2, .eps = 0.01},
          RowwiseAdagrad{.lr = 0.1, .lr_decay = 0.1, .initial_accumulator_value = 0.2, .eps = 0.01},
          Adam{.lr = 0.1, .eps = 0.01},
          RowwiseAdam{.lr = 0.1, .beta1 = 0.5, .eps = 0.01},
          Ftrl{.lr = 0.5, .l1 = 0.3, .l2 = 0.1, .l2_shrinkage = 0.05, .beta = 0.2},
          Ftrl{.lr = 0.5, .lr_power = -0.3, .l1 = 0.3, .l2_shrinkage = 0.05},
          Ftrl{.lr = 0.5, .lr_power = -1.5, .initial_accumulator_value = 0, .l2 = 1},
          Ftrl{.lr = 0.5, .lr_power = 0, .initial_accumulator_value = 0}};
}

void ExpectToFollowTheReference(const Optimizer& optimizer, int dim) {
  Floats row = WithState(optimizer, RandomFloats(dim, dim));
  Reference reference = {.dim = static_cast<size_t>(dim),
                         .w = Doubles(row.begin(), row.begin() + dim),
                         .s = Doubles(row.begin() + dim, row.end())};
  for (const int64_t step : {1, 2, 7, 1000}) {
    const Floats gradient = RandomFloats(dim, 5000 + step);
    row = Apply(optimizer, row, gradient, step);
    std::visit([&](const auto& kind) { reference.Step(kind, gradient, step); }, optimizer);
    Doubles expected = reference.w;
    expected.insert(expected.end(), reference.s.begin(), reference.s.end());
    ASSERT_TRUE(AllNear(row, expected, 5e-6))
        << ToString(optimizer) << ", dim " << dim << ", step " << step;
  }
}

TEST(RowUpdater, FollowsTheFormulasAtEveryDim) {
  for (const Optimizer& optimizer : EveryRule()) {
    for (const int dim : test::kAwkwardDims) ExpectToFollowTheReference(optimizer, dim);
  }
}

TEST(RowUpdater, DecaysAndLimitsTheRowUnderEveryRule) {
  for (Optimizer optimizer : EveryRule()) {
    for (const bool decoupled : {false, true}) {
      std::visit(
          [&](auto& kind) {
            kind.weight_decay = 0.25;
            kind.decoupled_weight_decay = decoupled;
            kind.max_norm = 2;
          },
          optimizer);
      for (const int dim : test::kAwkwardDims) ExpectToFollowTheReference(optimizer, dim);
    }
  }
}

// From PyTorch 2.16's SGD, Adagrad and SparseAdam, and TensorFlow 2.22's ResourceApplyFtrlV2.
TEST(RowUpdater, GivesTheFrameworksNumbers) {
  const std::vector<std::pair<Optimizer, Doubles>> cases = {
      {Sgd{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01}, {0.91160977, -2.1479695, 0.1209349}},
      {Sgd{.lr = 0.1, .momentum = 0.9, .nesterov = true}, {0.9503, -2.2930999, -0.22612497}},
      {Adagrad{.lr = 0.1, .lr_decay = 0.5, .initial_accumulator_value = 0.1, .weight_decay = 0.01},
       {0.9303206, -1.9736054, 0.47224903}},
      {Adam{.lr = 0.1, .eps = 0.01}, {0.8953842, -1.9926211, 0.46357137}},
      {Ftrl{.lr = 0.1, .l1 = 0.01, .l2 = 0.02, .l2_shrinkage = 0.03},
       {0.4067882, -1.38737, -0.07469677}},
      {Ftrl{.lr = 0.1, .lr_power = -0.3, .l1 = 0.01, .l2 = 0.02, .l2_shrinkage = 0.03},
       {0.28839663, -1.0579698, -0.15661617}}};
  for (const auto& [optimizer, expected] : cases) {
    Floats row = WithState(optimizer, {1, -2, 0.5});
    row = Apply(optimizer, row, {0.5, -1, 0}, 1);
    row = Apply(optimizer, row, {0.25, 2, -0.125}, 2);
    row = Apply(optimizer, row, {-1, 0.5, 4}, 3);
    row.resize(3);
    EXPECT_TRUE(AllNear(row, expected, 2e-7)) << ToString(optimizer);
  }
}

TEST(RowUpdater, StartsAccumulatorsAtTheirInitialValueAndTheRestAtZero) {
  EXPECT_EQ(WithState(Adagrad{.initial_accumulator_value = 2}, {1, 1}), (Floats{1, 1, 2, 2}));
  EXPECT_EQ(WithState(RowwiseAdagrad{.initial_accumulator_value = 2}, {1, 1}), (Floats{1, 1, 2}));
  EXPECT_EQ(WithState(Ftrl{}, {1, 1}), (Floats{1, 1, 0.1F, 0.1F, 0, 0}));
  EXPECT_EQ(WithState(RowwiseAdam{}, {1, 1}), (Floats{1, 1, 0, 0, 0}));
}

TEST(RowUpdater, TheSummedGradientOfADuplicateIdAdvancesAdagradOnce) {
  EXPECT_EQ(Apply(Adagrad{.lr = 1}, {0, 0}, {2}), (Floats{-1, 4}));
}

TEST(RowUpdater, APushsRateReplacesTheOptimizers) {
  for (const Optimizer& optimizer : EveryRule()) {
    Optimizer other = optimizer;
    std::visit([](auto& kind) { kind.lr = 0.03; }, other);
    const Floats row = WithState(optimizer, {1, 2});
    EXPECT_EQ(Apply(optimizer, row, {3, 4}, 5, 0.03), Apply(other, row, {3, 4}, 5));
  }
  EXPECT_EQ(Apply(RowwiseAdagrad{}, {1, 0}, {3}, 1, 0.0), (Floats{1, 9}));
}

TEST(RowUpdater, AdamNeedsNoCorrectionAtTheLastStep) {
  EXPECT_TRUE(AllNear(Apply(Adam{.lr = 1}, {0, 2, 4}, {2}, INT64_MAX), {-1, 2, 4}, 1e-7));
}

TEST(RowUpdater, AZeroGradientWithZeroEpsMovesNothing) {
  for (const Optimizer& optimizer : std::vector<Optimizer>{
           Adagrad{.eps = 0}, RowwiseAdagrad{.eps = 0}, Adam{.eps = 0}, RowwiseAdam{.eps = 0}}) {
    const Floats row = WithState(optimizer, Floats(17, 1));
    EXPECT_EQ(Apply(optimizer, row, Floats(17, 0)), row) << ToString(optimizer);
    // The square of this gradient is zero, so its step is infinite.
    EXPECT_EQ(Apply(optimizer, row, Floats(17, 1e-30F)), Floats()) << ToString(optimizer);
  }
}

TEST(RowUpdater, FtrlZeroesAFreshRowOnAZeroGradient) {
  EXPECT_EQ(Apply(Ftrl{}, {1, 0.1F, 0}, {0}), (Floats{0, 0.1F, 0}));
  EXPECT_EQ(Apply(Ftrl{.initial_accumulator_value = 0}, {1, 0, 0}, {0}), (Floats{0, 0, 0}));
}

TEST(RowUpdater, FtrlsPowerIsAccurateOverTheRangeOfFloats) {
  // With n fixed, z = -1 and lr = 1, the new value is n^lr_power.
  for (const double power : {-0.0625, -0.25, -0.75}) {
    for (int exponent = -149; exponent < 127; exponent += 5) {
      const float n = std::ldexp(1.5F + RandomFloats(1, exponent)[0] / 2, exponent);
      const Floats after = Apply(Ftrl{.lr = 1, .lr_power = power}, {0, n, -1}, {0});
      EXPECT_NEAR(after.at(0) / std::pow(n, power), 1, 1.5e-7) << n << "^" << power;
    }
  }
  Floats row(17, 1);
  row = WithState(Ftrl{.initial_accumulator_value = 1e30}, row);
  EXPECT_EQ(Apply(Ftrl{.lr_power = -2}, row, Floats(17, 1)), Floats());
}

TEST(RowUpdater, RefusesAResultThatIsNotFiniteInAnyColumn) {
  for (const Optimizer& optimizer : EveryRule()) {
    const Floats row = WithState(optimizer, Floats(21, 1));
    for (int column = 0; column < 21; ++column) {
      // Under SGD the value overflows, and under the others the state.
      Floats gradient(21, 1);
      gradient[column] = 1e30F;
      const double lr = std::holds_alternative<Sgd>(optimizer) ? 1e10 : 1;
      EXPECT_EQ(Apply(optimizer, row, gradient, 1, lr), Floats()) << ToString(optimizer);
      gradient[column] = NAN;
      EXPECT_EQ(Apply(optimizer, row, gradient), Floats()) << ToString(optimizer);
    }
  }
}

TEST(RowUpdater, LimitsANormWhoseSquareAFloatCannotHold) {
  EXPECT_TRUE(AllNear(Apply(Sgd{.max_norm = 5}, {3e30F, 4e30F}, {0, 0}), {3, 4}, 1e-7));
  const Floats tiny = Apply(Sgd{.max_norm = 5e-30}, {3e-25F, 4e-25F}, {0, 0});
  EXPECT_FLOAT_EQ(tiny.at(1), 4e-30F);
  EXPECT_EQ(Apply(Sgd{.max_norm = 1}, {0, 0}, {0, 0}), (Floats{0, 0}));
}

}  // namespace
}  // namespace rowbank::server
