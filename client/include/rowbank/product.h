// The product of a sparse and a dense matrix, and its gradients. It runs in the calling thread,
// sends nothing, needs no memory beyond its arguments, and gives the same bits on every CPU.
//
// Dense matrices are row-major, with `width` columns. An output must not overlap an input. A wrong
// size is InvalidArgument, and an entry outside the shape OutOfRange; the output is then untouched.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace rowbank {

// A view of a matrix by its entries, which may come in any order. Those at one place add up.
struct SparseMatrix {
  std::span<const int64_t> rows = {};
  std::span<const int64_t> columns = {};
  std::span<const float> values = {};
  std::array<int64_t, 2> shape = {};

  SparseMatrix Transposed() const { return {columns, rows, values, {shape[1], shape[0]}}; }
};

// Writes sparse * dense. `dense` has shape[1] rows, and `out` shape[0].
//
// It is also its own backward pass: sparse.Transposed() times the gradient of `out` is the gradient
// of `dense`.
absl::Status Multiply(const SparseMatrix& sparse, std::span<const float> dense, int64_t width,
                      std::span<float> out);

// From the gradient of Multiply's result, writes the gradient of each entry's value. It does not
// read `sparse.values`, which may be empty.
absl::Status ValueGradients(const SparseMatrix& sparse, std::span<const float> dense, int64_t width,
                            std::span<const float> gradient, std::span<float> out);

}  // namespace rowbank
