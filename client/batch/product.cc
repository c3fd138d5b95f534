#include "rowbank/product.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_format.h"
#include "core/status.h"

// clang-format off
#include "core/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/batch/product.cc"
#include "hwy/foreach_target.h"
#include "core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowbank::simd::HWY_NAMESPACE {
namespace {

// Calls `visit(entry, its row of by_row, its row of by_column)` for each entry in turn. Neither
// side is walked in order, so both are prefetched.
template <typename Float, typename Visit>
HWY_INLINE void ForEntries(const SparseMatrix& sparse, Float* by_row, const float* by_column,
                           size_t width, const Visit& visit) {
  constexpr size_t kAhead = 16;
  constexpr size_t kFloatsInLine = 16;
  const size_t prefetched = std::min(width, 4 * kFloatsInLine);
  const size_t count = sparse.rows.size();
  for (size_t i = 0; i < count; ++i) {
    const size_t coming = std::min(i + kAhead, count - 1);
    for (size_t c = 0; c < prefetched; c += kFloatsInLine) {
      hwy::Prefetch(by_row + sparse.rows[coming] * width + c);
      hwy::Prefetch(by_column + sparse.columns[coming] * width + c);
    }
    visit(i, by_row + sparse.rows[i] * width, by_column + sparse.columns[i] * width);
  }
}

void MultiplyKernel(const SparseMatrix& sparse, const float* dense, size_t width, float* out) {
  FillRow(0, sparse.shape[0] * width, out);
  const float* const values = sparse.values.data();
  ForEntries(sparse, out, dense, width, [=](size_t i, float* sum, const float* row) RB_SIMD_LAMBDA {
    AddScaledRow(values[i], row, width, sum);
  });
}

void ValueGradientsKernel(const SparseMatrix& sparse, const float* dense, size_t width,
                          const float* gradient, float* out) {
  ForEntries(sparse, gradient, dense, width,
             [=](size_t i, const float* left, const float* right) RB_SIMD_LAMBDA {
               out[i] = width == 1 ? *left * *right : Dot(left, right, width);
             });
}

}  // namespace
}  // namespace rowbank::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowbank {
namespace {

using namespace simd;  // NOLINT(google-build-using-namespace): Highway finds kernels by bare name.

HWY_EXPORT(MultiplyKernel);
HWY_EXPORT(ValueGradientsKernel);

absl::Status CheckSize(std::string_view what, size_t size, int64_t rows, int64_t width) {
  size_t wanted = 0;
  if (rows >= 0 && width >= 0 && !__builtin_mul_overflow(rows, width, &wanted) && size == wanted) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("wrong shape: %s has %d floats, not %d x %d", what, size, rows, width));
}

absl::Status CheckEntries(const SparseMatrix& sparse, std::string_view what, size_t count) {
  if (sparse.rows.size() != count || sparse.columns.size() != count) {
    return absl::InvalidArgumentError(absl::StrFormat("there are %d rows, %d columns and %d %s",
                                                      sparse.rows.size(), sparse.columns.size(),
                                                      count, what));
  }
  for (size_t i = 0; i < count; ++i) {
    const int64_t row = sparse.rows[i];
    const int64_t column = sparse.columns[i];
    if (row < 0 || row >= sparse.shape[0] || column < 0 || column >= sparse.shape[1]) {
      return absl::OutOfRangeError(
          absl::StrFormat("entry %d is at (%d, %d), outside a matrix of shape (%d, %d)", i, row,
                          column, sparse.shape[0], sparse.shape[1]));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Multiply(const SparseMatrix& sparse, std::span<const float> dense, int64_t width,
                      std::span<float> out) {
  RB_RETURN_IF_ERROR(CheckSize("the dense matrix", dense.size(), sparse.shape[1], width));
  RB_RETURN_IF_ERROR(CheckSize("the output", out.size(), sparse.shape[0], width));
  RB_RETURN_IF_ERROR(CheckEntries(sparse, "values", sparse.values.size()));
  HWY_DYNAMIC_DISPATCH(MultiplyKernel)(sparse, dense.data(), width, out.data());
  return absl::OkStatus();
}

absl::Status ValueGradients(const SparseMatrix& sparse, std::span<const float> dense, int64_t width,
                            std::span<const float> gradient, std::span<float> out) {
  RB_RETURN_IF_ERROR(CheckSize("the dense matrix", dense.size(), sparse.shape[1], width));
  RB_RETURN_IF_ERROR(CheckSize("the gradient", gradient.size(), sparse.shape[0], width));
  RB_RETURN_IF_ERROR(CheckEntries(sparse, "floats of output", out.size()));
  HWY_DYNAMIC_DISPATCH(ValueGradientsKernel)
  (sparse, dense.data(), width, gradient.data(), out.data());
  return absl::OkStatus();
}

}  // namespace rowbank
#endif
