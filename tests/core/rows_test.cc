// The shard hash, the initializers, row maths and buffers.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <vector>

#include "core/buffer.h"
#include "core/ids.h"
#include "core/initializer.h"
#include "core/row_math.h"
#include "gtest/gtest.h"
#include "tests/support/simd.h"

namespace rowbank {
namespace {

using test::OnEveryTarget;

constexpr std::array<int64_t, 6> kPinnedIds = {0, 1, -1, (1 << 24) + 1, INT64_MAX, INT64_MIN};

std::vector<float> Row(const Initializer& init, uint64_t seed, int64_t id, int dim) {
  std::vector<float> row(dim);
  InitializeRow(init, seed, id, dim, row.data());
  return row;
}

std::vector<float> Rows(const Initializer& init, uint64_t seed, int64_t first, int64_t stride,
                        int count, int dim) {
  std::vector<float> rows(static_cast<size_t>(count) * dim);
  for (int i = 0; i < count; ++i)
    InitializeRow(init, seed, first + i * stride, dim, &rows[i * dim]);
  return rows;
}

double NormalCdf(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

// The pins come from an implementation of docs/internals/hashes.md in NumPy. If one fails, stored
// tables would read differently: fix the code, not the pin.

TEST(ShardOf, IsPinned) {
  const auto shards_of = [](int shards) {
    std::vector<int> result;
    result.reserve(kPinnedIds.size());
    for (const int64_t id : kPinnedIds) result.push_back(ShardOf(id, shards));
    return result;
  };
  EXPECT_EQ(shards_of(1), std::vector<int>(6, 0));
  EXPECT_EQ(shards_of(3), (std::vector{2, 1, 2, 2, 0, 0}));
  EXPECT_EQ(shards_of(16), (std::vector{14, 9, 14, 13, 2, 4}));
  EXPECT_EQ(shards_of(kMaxShards), (std::vector{904, 580, 915, 868, 169, 288}));
}

TEST(ShardOf, SpreadsRegularIdsEvenly) {
  for (const int64_t stride : {int64_t{1}, int64_t{16}, int64_t{-1000}, int64_t{1} << 32}) {
    std::array<int, 16> counts = {};
    for (int i = 0; i < 16'000; ++i) ++counts.at(ShardOf(i * stride, 16));
    for (const int count : counts) EXPECT_NEAR(count, 1000, 140) << stride;
  }
}

TEST(InitializeRow, IsPinned) {
  const auto digest = [](const Initializer& init) {
    uint64_t hash = 0;
    for (const int64_t id : kPinnedIds) {
      for (const float value : OnEveryTarget([&] { return Row(init, 1, id, 1001); })) {
        hash = Mix64(hash ^ std::bit_cast<uint32_t>(value));
      }
    }
    return hash;
  };
  EXPECT_EQ(Row(Uniform{-1, 1}, 1, 0, 3), (std::vector{0.5530199F, 0.23065472F, 0.6665592F}));
  EXPECT_EQ(Row(Normal{0.5, 2}, 1, 0, 3), (std::vector{2.0209227F, 1.0864615F, 2.4344234F}));
  EXPECT_EQ(digest(Uniform{-0.3, 0.9}), 0x9731d5c39a6dc4d5);
  EXPECT_EQ(digest(Normal{0.5, 2}), 0xe6e2d7ae297651bf);
  EXPECT_EQ(digest(TruncatedNormal{0.5, 2}), 0xe1948195f5eeab9f);
  EXPECT_EQ(Row(Zeros{}, 1, 7, 17), std::vector(17, 0.0F));
  EXPECT_EQ(Row(Constant{0.1}, 1, 7, 17), std::vector(17, 0.1F));
}

TEST(InitializeRow, GivesAColumnOneValueAtEveryDimAndWritesNoFurther) {
  for (const Initializer& init : std::vector<Initializer>{Uniform{}, Normal{}, TruncatedNormal{}}) {
    const std::vector<float> longest = Row(init, 3, -5, kMaxDim);
    for (const int dim : test::kAwkwardDims) {
      std::vector<float> expected(longest.begin(), longest.begin() + dim);
      expected.resize(dim + 16, 9);
      const std::vector<float> actual = OnEveryTarget([&] {
        std::vector<float> row(dim + 16, 9);
        InitializeRow(init, 3, -5, dim, row.data());
        return row;
      });
      EXPECT_EQ(actual, expected) << dim;
    }
  }
}

TEST(InitializeRow, UniformStaysInsideItsHalfOpenRange) {
  for (const Uniform init : {Uniform{}, Uniform{1, 1.0000003}, Uniform{-0.7000002, -0.7},
                             Uniform{-1e-44, 0}, Uniform{-1e38, 1e38}}) {
    const auto [low, high] = std::ranges::minmax(Row(init, 1, 2, 4096));
    EXPECT_GE(low, init.low);
    EXPECT_LT(high, init.high);
    EXPECT_LT(high, static_cast<float>(init.high));
    EXPECT_LT(low, high);
  }
}

TEST(InitializeRow, UniformFillsItsRangeEvenly) {
  std::array<double, 256> counts = {};
  for (const float value : Rows(Uniform{2, 6}, 1, 0, 1, 4000, 64)) {
    ++counts.at(static_cast<size_t>((value - 2) * 64));
  }
  double chi_square = 0;
  for (const double count : counts) chi_square += (count - 1000) * (count - 1000) / 1000;
  EXPECT_NEAR(chi_square, 255, 4 * std::sqrt(2 * 255));
}

TEST(InitializeRow, NormalsAreTheQuantilesOfTheUniformBits) {
  // Over this range Uniform gives the 24 bits themselves.
  const std::vector<float> bits = Rows(Uniform{0, 0x1p24 + 2}, 1, 0, 1, 4000, 64);
  const std::vector<float> normal = Rows(Normal{1, 3}, 1, 0, 1, 4000, 64);
  const std::vector<float> truncated = Rows(TruncatedNormal{1, 3}, 1, 0, 1, 4000, 64);
  const double cut = NormalCdf(-2);
  double worst_normal = 0;
  double worst_truncated = 0;
  for (size_t i = 0; i < bits.size(); ++i) {
    const double p = (bits[i] + 0.5) / 0x1p24;
    const double error = std::abs(NormalCdf((normal[i] - 1) / 3) - p) / std::min(p, 1 - p);
    worst_normal = std::max(worst_normal, error);
    const double cut_p = (NormalCdf((truncated[i] - 1) / 3) - cut) / (1 - 2 * cut);
    worst_truncated = std::max(worst_truncated, std::abs(cut_p - p));
  }
  EXPECT_LT(worst_normal, 2e-4);  // Relative to the tail, so it is strict far from the mean.
  EXPECT_LT(worst_truncated, 5e-6);
  EXPECT_GT(std::ranges::max(normal), 1 + 4 * 3);
  EXPECT_LT(std::ranges::max(truncated), 1 + 2 * 3);
  EXPECT_GT(std::ranges::min(truncated), 1 - 2 * 3);
}

TEST(InitializeRow, NeighbouringIdsSeedsAndColumnsAreIndependent) {
  constexpr int kRows = 1000;
  constexpr int kDim = 64;
  const Normal init = {0, 1};
  const std::vector<float> base = Rows(init, 1, 0, 1, kRows, kDim);
  const auto expect_independent = [&](const std::vector<float>& other, size_t lag) {
    const size_t count = base.size() - lag;
    double values = 0;
    double squares = 0;
    for (size_t i = 0; i < count; ++i) {
      const double a = base[i];
      const double b = other[i + lag];
      values += a * b;
      squares += (a * a - 1) * (b * b - 1) / 2;
    }
    // Both are standard normal if the values are independent.
    EXPECT_LT(std::abs(values) / std::sqrt(count), 4.5) << lag;
    EXPECT_LT(std::abs(squares) / std::sqrt(count), 4.5) << lag;
  };
  for (const size_t lag : {1, 2, 3, 4, 8, 16, 32, kDim, kDim + 1, 2 * kDim}) {
    expect_independent(base, lag);
  }
  expect_independent(Rows(init, 2, 0, 1, kRows, kDim), 0);
  expect_independent(Rows(init, 0, 1, 1, kRows, kDim), 0);
  expect_independent(Rows(init, 1, int64_t{1} << 32, 1, kRows, kDim), 0);
  expect_independent(Rows(init, 1, INT64_MIN, 1, kRows, kDim), 0);
  expect_independent(Rows(init, 1, -1, -1, kRows, kDim), 0);
}

TEST(AllFinite, FindsABadValueAtEveryPositionAndReadsNoFurther) {
  using Limits = std::numeric_limits<float>;
  OnEveryTarget([] {
    const std::vector good = {Limits::max(), Limits::lowest(), Limits::denorm_min(), -0.0F};
    for (const float value : good) EXPECT_TRUE(AllFinite(std::vector(37, value).data(), 37));
    for (const float bad : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
      for (size_t at = 0; at < 37; ++at) {
        std::vector<float> values(37, 1);
        values[at] = bad;
        EXPECT_FALSE(AllFinite(values.data(), 37)) << at;
        EXPECT_TRUE(AllFinite(values.data(), at)) << at;
      }
    }
    return std::vector<float>();
  });
}

TEST(Buffer, IsAlignedAndHasTheSizeAskedFor) {
  for (const size_t bytes : {0, 1, 100, 65'535, 65'536, 1'000'001}) {
    const Buffer buffer(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % 64, 0);
    EXPECT_EQ(buffer.size(), bytes);
    EXPECT_EQ(buffer.As<float>().size(), bytes / 4);
    std::fill_n(buffer.data(), bytes, 1);
  }
  EXPECT_TRUE(Buffer().As<float>().empty());
}

TEST(Buffer, IsReusedOnlyOnceItsLastCopyIsGone) {
  Buffer first(1'000'000);
  char* const block = first.data();
  block[0] = 'x';
  Buffer copy = first;
  first = Buffer();
  EXPECT_NE(Buffer(1'000'000).data(), block);
  EXPECT_EQ(copy.data(), block);
  copy = Buffer();
  const Buffer similar(1'000'100);
  ASSERT_EQ(similar.data(), block);
  EXPECT_EQ(similar.data()[0], 'x');
}

}  // namespace
}  // namespace rowbank
