#include "rowbank/product.h"

#include <algorithm>
#include <atomic>
#include <string_view>

#include "absl/strings/str_format.h"
#include "client/batch/workers.h"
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
  constexpr size_t kLinesAhead = 64;
  constexpr size_t kFloatsInLine = 16;
  const size_t prefetched = std::clamp<size_t>(width, 1, 4 * kFloatsInLine);
  const size_t ahead = kLinesAhead / (prefetched / kFloatsInLine + 1);
  const std::span<const int64_t> rows = sparse.rows;
  const std::span<const int64_t> columns = sparse.columns;
  const auto prefetch = [prefetched](const float* row) RB_SIMD_LAMBDA {
    for (size_t c = 0; c < prefetched; c += kFloatsInLine) {
      hwy::Prefetch(row + c);
      asm volatile("");  // GCC otherwise removes the loop, which has no other effect.
    }
    hwy::Prefetch(row + prefetched - 1);  // A row need not begin a line.
  };
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t coming = std::min(i + ahead, rows.size() - 1);
    prefetch(by_column + columns[coming] * width);
    prefetch(by_row + rows[coming] * width);
    visit(i, by_row + rows[i] * width, by_column + columns[i] * width);
  }
}

// Calls `body(width)`, with a constant for the usual narrow widths. The loops over so few columns
// would otherwise cost more than their arithmetic.
template <typename Body>
HWY_INLINE void WithWidth(size_t width, const Body& body) {
  switch (width) {
    case 1:
      return body(size_t{1});
    case 4:
      return body(size_t{4});
    case 8:
      return body(size_t{8});
    case 16:
      return body(size_t{16});
    default:
      return body(width);
  }
}

// Adds the product to `out`.
void MultiplyKernel(const SparseMatrix& sparse, const float* dense, size_t any_width, float* out) {
  const float* const values = sparse.values.data();
  WithWidth(any_width, [&](size_t width) RB_SIMD_LAMBDA {
    ForEntries(sparse, out, dense, width,
               [=](size_t i, float* sum, const float* row)
                   RB_SIMD_LAMBDA { AddScaledRow(values[i], row, width, sum); });
  });
}

void ValueGradientsKernel(const SparseMatrix& sparse, const float* dense, size_t any_width,
                          const float* gradient, float* out) {
  WithWidth(any_width, [&](size_t width) RB_SIMD_LAMBDA {
    ForEntries(sparse, gradient, dense, width,
               [=](size_t i, const float* left, const float* right) RB_SIMD_LAMBDA {
                 out[i] = width == 1 ? *left * *right : Dot(left, right, width);
               });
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

SparseMatrix EntriesOf(SparseMatrix sparse, size_t begin, size_t end) {
  sparse.rows = sparse.rows.subspan(begin, end - begin);
  sparse.columns = sparse.columns.subspan(begin, end - begin);
  if (sparse.values.size() >= end) sparse.values = sparse.values.subspan(begin, end - begin);
  return sparse;
}

// Returns whether the entries are in the order of their rows.
absl::StatusOr<bool> CheckEntries(const SparseMatrix& sparse, std::string_view what, size_t count) {
  if (sparse.rows.size() != count || sparse.columns.size() != count) {
    return absl::InvalidArgumentError(absl::StrFormat("there are %d rows, %d columns and %d %s",
                                                      sparse.rows.size(), sparse.columns.size(),
                                                      count, what));
  }
  const auto is_outside = [sparse](size_t i) {
    return static_cast<uint64_t>(sparse.rows[i]) >= static_cast<uint64_t>(sparse.shape[0]) ||
           static_cast<uint64_t>(sparse.columns[i]) >= static_cast<uint64_t>(sparse.shape[1]);
  };
  std::atomic<bool> inside = true;
  std::atomic<bool> in_order = true;
  client::ShareRanges(count, 4 * count, [&](size_t begin, size_t end) {
    int64_t last = sparse.rows.empty() ? 0 : sparse.rows[std::max<size_t>(begin, 1) - 1];
    bool falls = false;
    size_t i = begin;
    for (; i < end && !is_outside(i); last = sparse.rows[i++]) falls |= sparse.rows[i] < last;
    if (i < end) inside = false;
    if (falls) in_order = false;
  });
  if (inside) return in_order.load();
  size_t first = 0;
  while (!is_outside(first)) ++first;
  return absl::OutOfRangeError(
      absl::StrFormat("entry %d is at (%d, %d), outside a matrix of shape (%d, %d)", first,
                      sparse.rows[first], sparse.columns[first], sparse.shape[0], sparse.shape[1]));
}

}  // namespace

absl::Status Multiply(const SparseMatrix& sparse, std::span<const float> dense, int64_t width,
                      std::span<float> out) {
  RB_RETURN_IF_ERROR(CheckSize("the dense matrix", dense.size(), sparse.shape[1], width));
  RB_RETURN_IF_ERROR(CheckSize("the output", out.size(), sparse.shape[0], width));
  const size_t count = sparse.values.size();
  RB_ASSIGN_OR_RETURN(const bool in_order, CheckEntries(sparse, "values", count));
  std::ranges::fill(out, 0.0F);
  // One thread adds all of a row's terms, so their order is the same for any number of threads.
  const auto start_of_row = [&](size_t i) -> size_t {
    if (i == 0 || i == count) return i;
    return std::ranges::lower_bound(sparse.rows, sparse.rows[i]) - sparse.rows.begin();
  };
  client::ShareRanges(count, in_order ? count * width : 0, [&](size_t begin, size_t end) {
    const SparseMatrix own = EntriesOf(sparse, start_of_row(begin), start_of_row(end));
    HWY_DYNAMIC_DISPATCH(MultiplyKernel)(own, dense.data(), width, out.data());
  });
  return absl::OkStatus();
}

absl::Status ValueGradients(const SparseMatrix& sparse, std::span<const float> dense, int64_t width,
                            std::span<const float> gradient, std::span<float> out) {
  RB_RETURN_IF_ERROR(CheckSize("the dense matrix", dense.size(), sparse.shape[1], width));
  RB_RETURN_IF_ERROR(CheckSize("the gradient", gradient.size(), sparse.shape[0], width));
  RB_RETURN_IF_ERROR(CheckEntries(sparse, "floats of output", out.size()).status());
  client::ShareRanges(out.size(), out.size() * width, [&](size_t begin, size_t end) {
    HWY_DYNAMIC_DISPATCH(ValueGradientsKernel)
    (EntriesOf(sparse, begin, end), dense.data(), width, gradient.data(), out.data() + begin);
  });
  return absl::OkStatus();
}

}  // namespace rowbank
#endif
