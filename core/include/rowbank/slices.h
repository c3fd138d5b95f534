// Views of the caller's sparse data. They own nothing.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "rowbank/keys.h"

namespace rowbank {

// Some rows of a matrix: `values` holds one row for each of `indices`, which may repeat.
struct IndexedSlices {
  std::span<const int64_t> indices = {};
  std::span<const float> values = {};
  // The whole matrix's {rows, dim}. If given, it must agree with the table; an open table checks
  // only `dim`.
  std::optional<std::array<int64_t, 2>> dense_shape = {};
  // For a table of string keys, in place of `indices`.
  const Keys* keys = nullptr;
};

enum class PoolMode {
  kSum,    // sum(w * row)
  kMean,   // sum(w * row) / sum(w)
  kSqrtN,  // sum(w * row) / sqrt(sum(w * w))
  kMax,    // The largest value of each column. Takes no weights.
};

// Groups a list of ids into bags, each of which is pooled into one row. The padding id is left
// out of its bag, and a bag that is empty, or whose divisor is zero, gives zeros.
struct Bags {
  // Where each bag starts: from 0, never falling, at most the number of ids. The last bag runs to
  // the end of the ids.
  std::span<const int64_t> offsets = {};
  // One weight for each id, or empty for all ones.
  std::span<const float> weights = {};
  PoolMode mode = PoolMode::kSum;
};

}  // namespace rowbank
