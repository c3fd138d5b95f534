#include "rowbank/product.h"

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "tests/support/simd.h"
#include "tests/support/status.h"

namespace rowbank {
namespace {

using test::AllNear;
using test::OnEveryTarget;
using test::RandomFloats;
using Floats = std::vector<float>;
using Ids = std::vector<int64_t>;

constexpr int64_t kRows = 7;
constexpr int64_t kColumns = 5;
constexpr size_t kEntries = 60;  // More than there are places, so some are repeated.

// Leaves out the last row or column.
Ids RandomIndices(int64_t size) {
  std::mt19937_64 random(size);
  Ids indices(kEntries);
  for (int64_t& index : indices) index = static_cast<int64_t>(random() % (size - 1));
  return indices;
}

TEST(ProductTest, ItAndItsGradientsAreThoseOfTheDenseMatrix) {
  const Ids rows = RandomIndices(kRows);
  const Ids columns = RandomIndices(kColumns);
  const Floats values = RandomFloats(kEntries, 1);
  const SparseMatrix sparse = {rows, columns, values, {kRows, kColumns}};
  std::vector<double> matrix(kRows * kColumns);
  for (size_t i = 0; i < kEntries; ++i) matrix[rows[i] * kColumns + columns[i]] += values[i];

  for (const int64_t width : test::kAwkwardDims) {
    const Floats dense = RandomFloats(kColumns * width, 2);
    const Floats gradient = RandomFloats(kRows * width, 3);
    std::vector<double> product(gradient.size());
    std::vector<double> of_dense(dense.size());
    std::vector<double> of_matrix(matrix.size());
    for (int64_t place = 0; place < kRows * kColumns; ++place) {
      for (int64_t k = 0; k < width; ++k) {
        const int64_t in_result = place / kColumns * width + k;
        const int64_t in_dense = place % kColumns * width + k;
        product[in_result] += matrix[place] * dense[in_dense];
        of_dense[in_dense] += matrix[place] * gradient[in_result];
        of_matrix[place] += static_cast<double>(dense[in_dense]) * gradient[in_result];
      }
    }
    std::vector<double> of_values(kEntries);
    for (size_t i = 0; i < kEntries; ++i) of_values[i] = of_matrix[rows[i] * kColumns + columns[i]];

    const auto multiplied = [&](const SparseMatrix& left, const Floats& right) {
      return OnEveryTarget([&] {
        Floats out(left.shape[0] * width, NAN);
        EXPECT_OK(Multiply(left, right, width, out));
        return out;
      });
    };
    EXPECT_TRUE(AllNear(multiplied(sparse, dense), product, 1e-5));
    EXPECT_TRUE(AllNear(multiplied(sparse.Transposed(), gradient), of_dense, 1e-5));
    const Floats found = OnEveryTarget([&] {
      Floats out(kEntries, NAN);
      EXPECT_OK(ValueGradients(sparse, dense, width, gradient, out));
      return out;
    });
    EXPECT_TRUE(AllNear(found, of_values, 1e-5));
  }
}

// Whole numbers, whose sums are exact.
TEST(ProductTest, IsRightOnSeveralThreadsWhateverTheOrderOfTheEntries) {
  constexpr int64_t kSize = 500;
  constexpr int64_t kWidth = 8;
  std::mt19937_64 random(1);
  Ids rows(300'000);
  Ids columns(rows.size());
  Floats values(rows.size());
  Floats dense(kSize * kWidth);
  for (int64_t& column : columns) column = static_cast<int64_t>(random() % kSize);
  for (float& value : values) value = static_cast<float>(random() % 5);
  for (float& value : dense) value = static_cast<float>(random() % 5);
  const size_t half = rows.size() / 2;
  for (const size_t period : {rows.size(), half, size_t{7}}) {
    Floats product(dense.size());
    Floats of_values(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i] = static_cast<int64_t>((i % period + 300) / 701);
      for (int64_t k = 0; k < kWidth; ++k) {
        product[rows[i] * kWidth + k] += values[i] * dense[columns[i] * kWidth + k];
        of_values[i] += dense[rows[i] * kWidth + k] * dense[columns[i] * kWidth + k];
      }
    }
    const SparseMatrix sparse = {rows, columns, values, {kSize, kSize}};
    Floats out(product.size(), NAN);
    EXPECT_OK(Multiply(sparse, dense, kWidth, out));
    EXPECT_TRUE(out == product) << period;
    out.assign(rows.size(), NAN);
    EXPECT_OK(ValueGradients(sparse, dense, kWidth, dense, out));
    EXPECT_TRUE(out == of_values) << period;
  }
}

TEST(ProductTest, NoEntriesGiveZeros) {
  Floats out = {1, 1};
  EXPECT_OK(Multiply({.shape = {2, 0}}, {}, 1, out));
  EXPECT_EQ(out, (Floats{0, 0}));
}

TEST(ProductTest, BadArgumentsAreNamedAndLeaveTheOutputAlone) {
  const Ids inside = {0, 1};
  const Floats two = {1, 2};
  const Floats three = {1, 2, 3};
  Floats out = {7, 7};
  EXPECT_ERROR(Multiply({inside, Ids{0, 2}, two, {2, 2}}, two, 1, out), kOutOfRange, "entry 1",
               "(1, 2)");
  EXPECT_ERROR(ValueGradients({Ids{-1, 0}, inside, {}, {2, 2}}, two, 1, two, out), kOutOfRange,
               "(-1, 0)");
  EXPECT_ERROR(Multiply({inside, inside, three, {2, 2}}, two, 1, out), kInvalidArgument,
               "3 values");
  EXPECT_ERROR(Multiply({inside, inside, two, {2, 2}}, three, 1, out), kInvalidArgument,
               "dense matrix has 3 floats, not 2 x 1");
  EXPECT_ERROR(Multiply({inside, inside, two, {3, 2}}, two, 1, out), kInvalidArgument, "output");
  EXPECT_ERROR(ValueGradients({inside, inside, {}, {2, 2}}, two, 1, three, out), kInvalidArgument,
               "gradient");
  EXPECT_ERROR(Multiply({.shape = {int64_t{1} << 62, 0}}, {}, 4, {}), kInvalidArgument, "output");
  EXPECT_EQ(out, (Floats{7, 7}));
}

}  // namespace
}  // namespace rowbank
