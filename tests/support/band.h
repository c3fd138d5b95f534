#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "rowbank/bank.h"

namespace rowbank::test {

// Creates a sparse variable of `rows` rows, whose pattern is the first `width` columns.
inline absl::StatusOr<SparseVariable> CreateBand(const Bank& bank, TableSpec spec, int rows,
                                                 int width, const CreateOptions& options = {}) {
  std::vector<int64_t> row_ids;
  std::vector<int64_t> columns;
  for (int entry = 0; entry < rows * width; ++entry) {
    row_ids.push_back(entry / width);
    columns.push_back(entry % width);
  }
  spec.rows = rows;
  return bank.CreateSparse(spec, {row_ids, columns}, options);
}

}  // namespace rowbank::test
