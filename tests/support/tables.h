// Shorthands for tests that use the client.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "rowbank/table.h"
#include "tests/support/status.h"

namespace rowbank::test {

using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;
using Rows = std::map<int64_t, Floats>;

// Rows start at 0 and a push subtracts its gradient, so whole gradients show any that is lost or
// doubled.
inline TableSpec CountingSpec(std::string name, int dim = 1) {
  return {.name = std::move(name), .dim = dim, .optimizer = Sgd{.lr = 1}, .init = Zeros{}};
}

inline Floats Read(const Table& table, const Ids& ids) {
  Floats rows(ids.size() * table.dim());
  EXPECT_OK(table.Lookup(ids, rows));
  return rows;
}

inline Rows ScanAll(const Table& table) {
  Rows rows;
  EXPECT_OK(table.Scan([&](const RowBatch& batch) {
    for (size_t i = 0; i < batch.ids.size(); ++i) {
      const auto row = batch.values.subspan(i * table.dim(), table.dim());
      EXPECT_TRUE(rows.try_emplace(batch.ids[i], row.begin(), row.end()).second) << "twice";
    }
    return absl::OkStatus();
  }));
  return rows;
}

}  // namespace rowbank::test
