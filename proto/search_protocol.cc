#include "proto/search_protocol.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/row_math.h"
#include "core/status.h"
#include "proto/inspection_protocol.h"

namespace rowbank::wire {
namespace {

constexpr auto kIsBetter = [](const ScoredRow& a, const ScoredRow& b) {
  return a.score != b.score ? a.score > b.score : a.id < b.id;
};

}  // namespace

absl::Status CheckSearchable(const TableSpec& spec) {
  if (!spec.pattern) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "it is a sparse variable, and only a dense table can be searched");
}

absl::Status CheckSearch(const TableSpec& spec, std::span<const float> queries, int top,
                         v1::Metric metric) {
  RB_RETURN_IF_ERROR(CheckSearchable(spec));
  RB_RETURN_IF_ERROR(CheckBetween("top", top, 0, kMaxNeighbors));
  if (!v1::Metric_IsValid(metric)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d is not a metric", static_cast<int>(metric)));
  }
  const size_t dim = spec.dim;
  if (queries.size() % dim != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "wrong shape: the queries have %d floats, but a row has %d", queries.size(), dim));
  }
  for (size_t i = 0; i < queries.size() / dim; ++i) {
    const std::span<const float> query = queries.subspan(i * dim, dim);
    const auto refusal = [&](const char* why) {
      return absl::InvalidArgumentError(
          (queries.size() == dim ? "the query" : "query " + std::to_string(i)) + why);
    };
    if (!AllFinite(query.data(), dim))
      return refusal(" must be finite, but has a NaN or an infinity");
    if (metric == v1::METRIC_COSINE && std::ranges::count(query, 0.0F) == spec.dim) {
      return refusal(" is all zeros, so it has no cosine with any row");
    }
  }
  return absl::OkStatus();
}

void TopRows::Offer(const ScoredRow& row) {
  if (heap_.size() == count_) {
    if (!kIsBetter(row, heap_.front())) return;
    std::ranges::pop_heap(heap_, kIsBetter);
    heap_.pop_back();
  }
  heap_.push_back(row);
  std::ranges::push_heap(heap_, kIsBetter);
}

double TopRows::floor() const { return heap_.size() == count_ ? heap_.front().score : -HUGE_VAL; }

std::vector<ScoredRow> TopRows::Take() {
  std::ranges::sort_heap(heap_, kIsBetter);
  return std::exchange(heap_, {});
}

}  // namespace rowbank::wire
