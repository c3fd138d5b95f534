// The blocked float32 product with which a search rules out nearly all rows.
#pragma once

#include <cstddef>
#include <span>

#include "absl/functional/function_ref.h"

namespace rowbank::server {

// Queries lie in groups of this many, each transposed: first the group's values of column 0, then
// those of column 1, and so on. The last group is padded.
inline constexpr size_t kQueryGroup = 16;
// Rows are multiplied this many at a time.
inline constexpr size_t kRowTile = 6;

inline size_t PlaceInGroups(size_t query, size_t column, size_t dim) {
  return (query / kQueryGroup * dim + column) * kQueryGroup + query % kQueryGroup;
}

struct FilterBlock {
  size_t dim;
  const float* queries;
  std::span<const float> thresholds;  // One for each query, and for each place of the padding.
  const float* rows;
  std::span<const float> margins;  // One for each row. Their number is a multiple of kRowTile.
};

// Calls `pass(query, row)` for each pair whose dot product, plus the row's margin, reaches the
// query's threshold. `pass` may raise thresholds. How the product is rounded depends on the CPU.
void FilterByScore(const FilterBlock& block, absl::FunctionRef<void(size_t, size_t)> pass);

}  // namespace rowbank::server
