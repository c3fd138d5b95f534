// Sparse variables: matrices that have values only in a fixed pattern. See docs/guides/sparse.md.
//
//   absl::StatusOr<rowbank::SparseVariable> w =
//       bank->CreateSparse({.name = "w", .dim = 3, .rows = 3}, {rows, columns, values});
//   absl::Status read = w->Values(values);
//   absl::StatusOr<rowbank::WriteResult> pushed = w->Push(rowbank::PatternValues{gradient});
//
// "CSR order" is by row, and within a row by column.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/call.h"
#include "rowbank/table.h"

namespace rowbank {

// A view of some entries of a matrix: values[k] lies in row rows[k] and column columns[k], in any
// order. Duplicate coordinates are summed.
struct Coo {
  std::span<const int64_t> rows = {};
  std::span<const int64_t> columns = {};
  std::span<const float> values = {};
  // The whole matrix's {rows, columns}. If given, it must agree with the variable.
  std::optional<std::array<int64_t, 2>> dense_shape = {};
};

// A view of one value for each entry of a pattern, in CSR order: of all rows, or of `rows`, one
// after another. Those may repeat, as the indices of IndexedSlices may.
struct PatternValues {
  std::span<const float> values = {};
  std::optional<std::span<const int64_t>> rows = {};
};

// What a sparse variable takes in a write, besides the IndexedSlices that any table does.
using SparseUpdate = std::variant<Coo, PatternValues>;

// Row rows[k] has entries in columns[starts[k], starts[k + 1]). Rows without any are left out.
struct SparsePattern {
  std::vector<int64_t> rows;  // In ascending order.
  std::vector<int64_t> starts = {0};
  std::vector<int32_t> columns;  // Ascending within a row.
};

// The k-th row that was asked for has the entries [starts[k], starts[k + 1]).
struct CsrRows {
  std::vector<int64_t> starts;
  std::vector<int32_t> columns;
  std::vector<float> values;
};

// How many entries a prune keeps: a share of the present ones, from 0 to 1, or a count.
struct KeepShare {
  double share = 0;
};
struct KeepCount {
  int64_t count = 0;
};
using Keep = std::variant<KeepShare, KeepCount>;

// A table of spec().rows by dim(), from Bank::CreateSparse or Bank::Prune. A Table's calls work on
// it with dense rows, except Delete and Scan. Outside the pattern it is always zero: a push ignores
// a gradient there, and the other writes fail with InvalidArgument if given an entry there, or a
// dense row that is not zero there.
class SparseVariable : public Table {
 public:
  // Returns InvalidArgument if the table is dense.
  static absl::StatusOr<SparseVariable> From(const Table& table);

  int64_t nnz() const { return spec().pattern->nnz; }

  // The connection fetches the pattern once, and caches it while it has a handle to the variable.
  absl::StatusOr<std::shared_ptr<const SparsePattern>> Pattern(const CallOptions& call = {}) const;
  // Writes nnz() values to `out`, in CSR order.
  absl::Status Values(std::span<float> out, const CallOptions& call = {}) const;
  absl::StatusOr<CsrRows> Rows(std::span<const int64_t> ids, const CallOptions& call = {}) const;

  using Table::Assign;
  using Table::Push;
  using Table::ScatterAdd;
  using Table::ScatterSub;
  // Takes one step for every entry of each row that the gradient names. The entries that a Coo
  // leaves out of such a row have a gradient of zero.
  absl::StatusOr<WriteResult> Push(const SparseUpdate& gradient, const PushOptions& options = {},
                                   const CallOptions& call = {}) const;
  // These leave alone the entries that a Coo does not name.
  absl::StatusOr<WriteResult> Assign(const SparseUpdate& entries,
                                     const CallOptions& call = {}) const;
  absl::StatusOr<WriteResult> ScatterAdd(const SparseUpdate& entries,
                                         const CallOptions& call = {}) const;
  absl::StatusOr<WriteResult> ScatterSub(const SparseUpdate& entries,
                                         const CallOptions& call = {}) const;

 private:
  explicit SparseVariable(const Table& table) : Table(table) {}
};

}  // namespace rowbank
