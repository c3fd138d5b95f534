#include "server/search/exact_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "server/rows/norm.h"
#include "tests/support/simd.h"

namespace rowbank::server {
namespace {

// Each query's ids, best first. A row's id is its place, and the rows are offered in `order`.
std::vector<float> Searched(const v1::SearchShardRequest& request, const std::vector<float>& rows,
                            size_t dim, const std::vector<int>& order) {
  ExactSearch search(request, dim);
  for (const int id : order) {
    std::copy_n(&rows[id * dim], dim, search.next_row());
    EXPECT_TRUE(search.AddRow(id));
  }
  v1::SearchShardResponse reply;
  search.Finish(reply);
  std::vector<float> ids;
  int place = 0;
  for (const uint32_t count : reply.counts()) {
    std::vector<std::pair<double, int64_t>> found;
    for (uint32_t i = 0; i < count; ++i, ++place)
      found.emplace_back(-reply.scores(place), reply.ids(place));
    std::ranges::sort(found);
    for (const auto& [score, id] : found) ids.push_back(static_cast<float>(id));
  }
  return ids;
}

// The same, by scoring every row.
std::vector<float> Sorted(const v1::SearchShardRequest& request, std::span<const float> rows,
                          size_t dim) {
  std::vector<float> ids;
  for (size_t start = 0; start < request.queries_size(); start += dim) {
    const std::span<const float> query(request.queries().data() + start, dim);
    std::vector<std::pair<double, size_t>> all;
    for (size_t id = 0; id < rows.size() / dim; ++id) {
      const std::span<const float> row = rows.subspan(id * dim, dim);
      double score = DotProduct(query, row);
      if (request.metric() == v1::METRIC_COSINE && score != 0) {
        score = std::clamp(score / (Norm(query) * Norm(row)), -1.0, 1.0);
      }
      all.emplace_back(-score, id);
    }
    std::ranges::sort(all);
    for (int i = 0; i < request.top(); ++i) ids.push_back(static_cast<float>(all[i].second));
  }
  return ids;
}

void ExpectExact(const std::vector<float>& queries, const std::vector<float>& rows, size_t dim) {
  std::vector<int> order(rows.size() / dim);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(dim));
  for (const v1::Metric metric : {v1::METRIC_DOT, v1::METRIC_COSINE}) {
    v1::SearchShardRequest request;
    request.mutable_queries()->Assign(queries.begin(), queries.end());
    request.set_top(5);
    request.set_metric(metric);
    EXPECT_EQ(test::OnEveryTarget([&] { return Searched(request, rows, dim, order); }),
              Sorted(request, rows, dim))
        << "dim " << dim << ", metric " << metric;
  }
}

TEST(ExactSearch, FindsWhatScoringEveryRowFindsOnEveryCpu) {
  for (const size_t dim : test::kAwkwardDims) {
    const size_t queries = dim > 100 ? 3 : 83;
    ExpectExact(test::RandomFloats(queries * dim, 1), test::RandomFloats(401 * dim, 2), dim);
  }
  constexpr size_t kTooWideToFilter = 8193;
  ExpectExact(test::RandomFloats(2 * kTooWideToFilter, 1),
              test::RandomFloats(9 * kTooWideToFilter, 2), kTooWideToFilter);
}

// The scores differ by less than float32 arithmetic can tell, so only the margin keeps the best.
TEST(ExactSearch, TellsApartRowsThatDifferInTheirLastBits) {
  constexpr size_t kDim = 64;
  const std::vector<float> base = test::RandomFloats(kDim, 3);
  std::mt19937 random(4);
  std::vector<float> rows;
  rows.reserve(1000 * kDim);
  for (size_t i = 0; i < 1000 * kDim; ++i) {
    rows.push_back(std::nextafter(base[i % kDim], random() % 2 == 0 ? 2.0F : -2.0F));
  }
  ExpectExact(test::RandomFloats(20 * kDim, 5), rows, kDim);
}

TEST(ExactSearch, TakesValuesOfAnySize) {
  constexpr size_t kDim = 17;
  for (const float query_scale : {1e-42F, 1.0F, 3e38F}) {
    for (const float row_scale : {0.0F, 1e-43F, 1e-20F, 1e20F, 3e38F}) {
      SCOPED_TRACE(testing::Message() << query_scale << " by " << row_scale);
      std::vector<float> queries = test::RandomFloats(3 * kDim, 6);
      std::vector<float> rows = test::RandomFloats(500 * kDim, 7);
      for (float& value : queries) value *= query_scale;
      for (float& value : rows) value *= row_scale;
      ExpectExact(queries, rows, kDim);
    }
  }
}

}  // namespace
}  // namespace rowbank::server
