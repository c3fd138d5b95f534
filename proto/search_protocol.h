// What both ends of SearchShard must agree on: the limits of a request, and the order of results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "rowbank/spec.h"
#include "rowbank/v1/inspection.pb.h"

namespace rowbank::wire {

inline constexpr int kMaxNeighbors = 10'000;

// For one request. A client splits a larger search, and each request is a pass over the table.
inline constexpr size_t kMaxSearchQueries = 4096;
inline constexpr size_t kMaxSearchFloats = size_t{1} << 18;
inline constexpr size_t kMaxSearchResults = size_t{1} << 16;
inline constexpr size_t kMaxExcluded = size_t{1} << 16;

absl::Status CheckSearchable(const TableSpec& spec);
// Returns InvalidArgument unless the table can be searched for these queries, which are its rows'
// length each.
absl::Status CheckSearch(const TableSpec& spec, std::span<const float> queries, int top,
                         v1::Metric metric);

struct ScoredRow {
  double score;
  int64_t id;
};

// Keeps the `count` best rows that it is offered, where `count` is positive. A higher score is
// better, and of equal scores the lower id.
class TopRows {
 public:
  explicit TopRows(size_t count) : count_(count) {}

  void Offer(const ScoredRow& row);
  // Returns the score below which no row can get in any more, which at first is minus infinity.
  double floor() const;
  std::span<const ScoredRow> unordered() const { return heap_; }
  // Returns the rows, best first, and forgets them.
  std::vector<ScoredRow> Take();

 private:
  size_t count_;
  std::vector<ScoredRow> heap_;  // The worst is at the front.
};

}  // namespace rowbank::wire
