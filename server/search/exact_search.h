// Finds the best rows for many queries, among rows that arrive one at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "proto/search_protocol.h"
#include "rowbank/v1/inspection_shards.pb.h"

namespace rowbank::server {

// A row's score is computed in float64, in a fixed order, so the result depends neither on the CPU
// nor on the order of the rows. That is slow, so a float32 product first rules out the rows that
// cannot be among a query's best even if all of its rounding errors were against them.
//
// One thread may use it at a time. The request must be valid, and must outlive it.
class ExactSearch {
 public:
  ExactSearch(const v1::SearchShardRequest& request, size_t dim);

  // Write a row's values here, and then call AddRow.
  float* next_row() { return &rows_[ids_.size() * dim_]; }
  // Returns false, and leaves the row out, unless its values are finite.
  [[nodiscard]] bool AddRow(int64_t id);

  // Adds the results to `reply`.
  void Finish(v1::SearchShardResponse& reply);

 private:
  struct Query {
    std::span<const float> values;
    double norm;
    double floor;
    std::span<const int64_t> excluded;
    wire::TopRows best;
  };

  void SearchBlock();
  void Score(size_t query, size_t row);
  void SetThreshold(size_t query);

  const size_t dim_;
  const bool cosine_;
  const size_t block_rows_;
  std::vector<Query> queries_;
  // The filter's queries have a norm of 1. So do its rows, if the metric is the cosine.
  std::vector<float> unit_queries_;
  std::vector<float> thresholds_;
  // The block of rows that is being gathered.
  std::vector<int64_t> ids_;
  std::vector<float> rows_;
  std::vector<double> norms_;
  std::vector<float> unit_rows_;
  std::vector<float> margins_;
};

}  // namespace rowbank::server
