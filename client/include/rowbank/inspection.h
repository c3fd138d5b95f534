// Looking into a table while it trains. See docs/guides/search.md.
//
//   absl::StatusOr<std::vector<rowbank::Neighbor>> near = rowbank::FindNearest(*words, "king");
//
// These calls change nothing, and see every write acknowledged before them. They are thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/call.h"
#include "rowbank/snapshot.h"
#include "rowbank/table.h"

namespace rowbank {

// Names a row: by its key in a table with string keys, and otherwise by its id.
using IdOrKey = std::variant<int64_t, std::string>;

struct RowSummary {
  int64_t id = 0;
  std::optional<std::string> key;  // In a table with string keys.
  double norm = 0;                 // The Euclidean norm of the values.
  int64_t updates = 0;             // Pushes applied to it.
  int64_t last_step = 0;           // The table's step when it was last written.
  absl::Time write_time;           // The time of that write, to the second.
};

struct RowState : RowSummary {
  // A part of the optimizer's state, under the name that its framework gives it.
  struct Tensor {
    std::string name;
    std::vector<float> values;  // One for each of the row's, or one for the whole row.
  };

  // A row that is not stored has the values and the state that its first push would start from.
  bool stored = false;
  std::vector<float> values;
  std::vector<int32_t> columns;  // In a sparse variable, the column of each value.
  std::vector<Tensor> state;
};

// Returns one state for each of `rows`.
absl::StatusOr<std::vector<RowState>> InspectRows(const Table& table, std::span<const IdOrKey> rows,
                                                  const CallOptions& call = {});

struct StatsOptions {
  int top = 5;    // The length of each list of rows, up to 1,000.
  int bins = 20;  // The most bins of the histogram, from 1 to 1,000.
  ProgressCallback progress = {};
};

// Statistics of the stored rows.
struct TableStats {
  struct Shard {
    std::string server;
    int64_t rows = 0;
    int64_t bytes = 0;
  };
  struct Norms {
    double min = 0;
    double mean = 0;
    double max = 0;
    int64_t zeros = 0;  // Rows of norm 0, which are in no bin.
    // counts[i] rows have a norm in [edges[i], edges[i + 1]). The edges rise by a constant factor.
    std::vector<double> edges;
    std::vector<int64_t> counts;
  };

  int64_t rows = 0;
  int64_t bytes = 0;  // The rows with their state, not counting keys, indexes and old versions.
  int64_t step = 0;   // The table's step when the call began.
  std::vector<Shard> shards;
  Norms norms;
  // Of rows that tie, the lower id comes first.
  std::vector<RowSummary> largest;  // By norm.
  std::vector<RowSummary> most_updated;
  std::vector<RowSummary> stalest;  // By last step.
};

// This and the searches have the servers go through every stored row, at a low priority. Each row
// counts once, as it was at some moment of the call.
absl::StatusOr<TableStats> GetTableStats(const Table& table, const StatsOptions& options = {},
                                         const CallOptions& call = {});

enum class Metric {
  kCosine,  // A row of zeros scores 0.
  kDot,
};

struct NearestOptions {
  int top = 10;  // Up to 10,000.
  Metric metric = Metric::kCosine;
  std::vector<IdOrKey> exclude = {};  // Up to 65,535 rows to leave out.
  ProgressCallback progress = {};
};

struct Neighbor {
  int64_t id = 0;
  std::optional<std::string> key;  // In a table with string keys.
  double score = 0;
};

// Searches a dense table exactly. The highest score comes first, and of equal scores the lower id.
absl::StatusOr<std::vector<Neighbor>> FindNearest(const Table& table, std::span<const float> vector,
                                                  const NearestOptions& options = {},
                                                  const CallOptions& call = {});
// Searches for the values of `row`, and leaves that row out. Returns NotFound if it is not stored.
absl::StatusOr<std::vector<Neighbor>> FindNearest(const Table& table, const IdOrKey& row,
                                                  const NearestOptions& options = {},
                                                  const CallOptions& call = {});

struct SearchOptions {
  int top = 10;  // Up to 10,000.
  Metric metric = Metric::kDot;
  // None, or for each query up to 65,536 rows to leave out. For string keys, pass Keys::ids().
  std::vector<std::vector<int64_t>> exclude = {};
  ProgressCallback progress = {};
};

// Query i has the places from i * top on, of which it fills counts[i], best first. It fills all of
// them unless the table has too few rows. The others have the id -1 and a score of minus infinity.
struct SearchResult {
  int top = 0;
  std::vector<int> counts;
  std::vector<int64_t> ids;
  std::vector<double> scores;
  std::vector<std::string> keys = {};  // It is empty unless the table has string keys.
};

// Does what FindNearest does for many queries at once, which are row-major. The table may be a
// snapshot's. See docs/guides/search.md.
absl::StatusOr<SearchResult> Search(const Table& table, std::span<const float> queries,
                                    const SearchOptions& options = {},
                                    const CallOptions& call = {});

}  // namespace rowbank
