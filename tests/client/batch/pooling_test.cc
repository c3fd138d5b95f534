#include "client/batch/pooling.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "tests/support/simd.h"
#include "tests/support/status.h"

namespace rowbank::client {
namespace {

using test::AllNear;
using test::OnEveryTarget;
using test::RandomFloats;
using Doubles = std::vector<double>;
using Floats = std::vector<float>;
using Ids = std::vector<int64_t>;

// A pooled lookup in a table whose padding id is 0. With one shard, `rows` is in the order of the
// ids' first appearance.
struct Lookup {
  std::shared_ptr<const Plan> MakePlan() const {
    EXPECT_OK(ValidateBags({offsets, weights, mode}, ids.size()));
    return Plan::Make({.padding_id = 0}, 1, ids).value();
  }

  Floats Pooled() const {
    return OnEveryTarget([&] {
      Floats out(offsets.size() * dim, NAN);
      Pool(*MakePlan(), {offsets, weights, mode}, rows.data(), dim, out.data());
      return out;
    });
  }

  Floats RowGradients(const Floats& gradient) const {
    return OnEveryTarget([&] {
      Floats out(rows.size(), NAN);
      PoolBackward(*MakePlan(), {offsets, weights, mode},
                   mode == PoolMode::kMax ? rows.data() : nullptr, gradient.data(), dim,
                   out.data());
      return out;
    });
  }

  Floats WeightGradients(const Floats& gradient) const {
    return OnEveryTarget([&] {
      Floats out(ids.size(), NAN);
      PoolWeightGradients(*MakePlan(), {offsets, weights, mode}, rows.data(), gradient.data(), dim,
                          out.data());
      return out;
    });
  }

  Ids ids;
  Ids offsets;
  Floats weights;
  PoolMode mode;
  int dim;
  Floats rows;
};

// Pooling by its definition, in doubles, and its gradients by finite differences.
struct Reference {
  explicit Reference(const Lookup& lookup)
      : lookup(lookup),
        plan(lookup.MakePlan()),
        rows(lookup.rows.begin(), lookup.rows.end()),
        weights(lookup.weights.begin(), lookup.weights.end()) {
    weights.resize(lookup.ids.size(), 1);
  }

  double Pooled(size_t bag, size_t column) const {
    const size_t end = bag + 1 < lookup.offsets.size() ? lookup.offsets[bag + 1] : weights.size();
    double sum = 0;
    double total = 0;
    double squares = 0;
    double max = -HUGE_VAL;
    for (size_t i = lookup.offsets[bag]; i < end; ++i) {
      if (lookup.ids[i] == 0) continue;
      const double value = rows[plan->slots()[i] * lookup.dim + column];
      sum += weights[i] * value;
      total += weights[i];
      squares += weights[i] * weights[i];
      max = std::max(max, value);
    }
    if (squares == 0 || lookup.mode == PoolMode::kSum) return sum;
    if (lookup.mode == PoolMode::kMax) return max;
    return sum / (lookup.mode == PoolMode::kMean ? total : std::sqrt(squares));
  }

  // The slope, along `variable`, of the product of `gradient` and columns [first, last).
  double Slope(double& variable, const Floats& gradient, size_t first, size_t last) {
    constexpr double kStep = 1e-8;
    const double middle = variable;
    double slope = 0;
    for (const double sign : {1, -1}) {
      variable = middle + sign * kStep;
      for (size_t bag = 0; bag < lookup.offsets.size(); ++bag) {
        for (size_t c = first; c < last; ++c) {
          slope += sign * gradient[bag * lookup.dim + c] * Pooled(bag, c) / (2 * kStep);
        }
      }
    }
    variable = middle;
    return slope;
  }

  const Lookup& lookup;
  std::shared_ptr<const Plan> plan;
  Doubles rows;
  Doubles weights;
};

void ExpectToFollowTheReference(PoolMode mode, bool weighted, int dim) {
  SCOPED_TRACE(testing::Message() << static_cast<int>(mode) << " " << weighted << " dim " << dim);
  // Repeats within and across bags, padding, a bag of only padding, and empty bags.
  Lookup lookup = {{5, 0, 6, 5, 0, 0, 7, 8, 6, 9, 5, 0, 7, 8, 9, 9},
                   {0, 0, 4, 6, 7, 7, 16},
                   {},
                   mode,
                   dim,
                   RandomFloats(5 * dim, dim)};
  if (weighted) lookup.weights = RandomFloats(lookup.ids.size(), 3);
  for (float& weight : lookup.weights) weight += 1.25F;
  const Floats gradient = RandomFloats(lookup.offsets.size() * dim, 2);
  Reference reference(lookup);

  Doubles expected(gradient.size());
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = reference.Pooled(i / dim, i % dim);
  EXPECT_TRUE(AllNear(lookup.Pooled(), expected, 1e-6));

  expected.resize(lookup.rows.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    expected[i] = reference.Slope(reference.rows[i], gradient, i % dim, i % dim + 1);
  }
  EXPECT_TRUE(AllNear(lookup.RowGradients(gradient), expected, 2e-6));

  if (mode == PoolMode::kMax) return;
  expected.clear();
  for (double& weight : reference.weights) {
    expected.push_back(reference.Slope(weight, gradient, 0, dim));
  }
  EXPECT_TRUE(AllNear(lookup.WeightGradients(gradient), expected, 2e-6 + 1e-7 * dim));
}

TEST(Pooling, FollowsItsDefinitionAndItsSlopesAtEveryDim) {
  for (const int dim : test::kAwkwardDims) {
    for (const PoolMode mode : {PoolMode::kSum, PoolMode::kMean, PoolMode::kSqrtN}) {
      ExpectToFollowTheReference(mode, false, dim);
      ExpectToFollowTheReference(mode, true, dim);
    }
    ExpectToFollowTheReference(PoolMode::kMax, false, dim);
  }
}

TEST(Pooling, AnEmptyBagGivesZerosInTheMiddleAndAtTheEnd) {
  const Lookup lookup = {{1, 2}, {0, 1, 1, 2}, {}, PoolMode::kMean, 1, {10, 20}};
  EXPECT_EQ(lookup.Pooled(), (Floats{10, 0, 20, 0}));
  EXPECT_EQ((Lookup{{}, {0, 0}, {}, PoolMode::kMax, 1, {}}.Pooled()), (Floats{0, 0}));
}

TEST(Pooling, AZeroDivisorGivesZerosForwardAndBack) {
  for (const Lookup& lookup : {Lookup{{1, 2}, {0}, {1, -1}, PoolMode::kMean, 1, {10, 20}},
                               Lookup{{1, 2}, {0}, {0, 0}, PoolMode::kSqrtN, 1, {10, 20}}}) {
    EXPECT_EQ(lookup.Pooled(), Floats{0});
    EXPECT_EQ(lookup.RowGradients({1}), (Floats{0, 0}));
    EXPECT_EQ(lookup.WeightGradients({1}), (Floats{0, 0}));
  }
}

TEST(Pooling, SqrtNTakesWeightsWhoseSquaresAFloatCannotHold) {
  for (const float scale : {1e-30F, 1e30F}) {
    const Lookup lookup = {{1, 2}, {0}, {3 * scale, 4 * scale}, PoolMode::kSqrtN, 1, {10, 20}};
    EXPECT_TRUE(AllNear(lookup.Pooled(), {22}, 1e-6));
  }
}

TEST(Pooling, ATiedMaximumGoesToTheFirstIdAndPaddingNeverWins) {
  const Lookup lookup = {{0, 1, 2}, {0}, {}, PoolMode::kMax, 2, {-3, -2, -3, -1}};
  EXPECT_EQ(lookup.Pooled(), (Floats{-3, -1}));
  EXPECT_EQ(lookup.RowGradients({5, 7}), (Floats{5, 0, 0, 7}));
}

TEST(Pooling, FillsEveryBagOfAListThatThreadsShare) {
  constexpr int kDim = 128;
  constexpr size_t kBags = 4001;
  Lookup lookup = {.mode = PoolMode::kSum, .dim = kDim, .rows = Floats(kDim, 1)};
  Floats expected;
  for (size_t bag = 0; bag < kBags; ++bag) {
    lookup.offsets.push_back(static_cast<int64_t>(lookup.ids.size()));
    lookup.ids.insert(lookup.ids.end(), bag % 11, 7);
    expected.insert(expected.end(), kDim, static_cast<float>(bag % 11));
  }
  EXPECT_TRUE(lookup.Pooled() == expected);
}

TEST(ValidateBags, NamesTheOffsetAtFault) {
  EXPECT_ERROR(ValidateBags({Ids{0, 3, 2, 5}}, 5), kInvalidArgument, "offsets[2] is 2");
  EXPECT_ERROR(ValidateBags({Ids{0, 6}}, 5), kInvalidArgument, "offsets[1] is 6", "5 ids");
  EXPECT_ERROR(ValidateBags({Ids{0, INT64_MIN}}, 5), kInvalidArgument, "offsets[1]");
  EXPECT_ERROR(ValidateBags({Ids{1}}, 5), kInvalidArgument, "offsets[0] is 1");
  EXPECT_ERROR(ValidateBags({}, 5), kInvalidArgument, "no offsets");
  EXPECT_OK(ValidateBags({}, 0));
}

TEST(ValidateBags, NamesTheWeightOrModeAtFault) {
  const Ids one = {0};
  EXPECT_ERROR(ValidateBags({one, Floats{1}}, 2), kInvalidArgument, "1 weights for 2 ids");
  EXPECT_ERROR(ValidateBags({one, Floats{1, NAN}}, 2), kInvalidArgument, "weights[1] is nan");
  EXPECT_ERROR(ValidateBags({one, Floats{-INFINITY}}, 1), kInvalidArgument, "weights[0] is -inf");
  EXPECT_ERROR(ValidateBags({one, Floats{1}, PoolMode::kMax}, 1), kInvalidArgument, "max");
  EXPECT_ERROR(ValidateBags({one, {}, static_cast<PoolMode>(9)}, 1), kInvalidArgument, "mode");
}

}  // namespace
}  // namespace rowbank::client
