#include "server/search/exact_search.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "proto/inspection_protocol.h"
#include "server/rows/norm.h"
#include "server/search/score_filter.h"

namespace rowbank::server {
namespace {

// A block of rows stays in the CPU's first cache, beside a few groups of queries.
constexpr size_t kBlockBytes = size_t{24} << 10;
// Beyond this, a group of queries would take too much memory, and every row is scored in float64.
constexpr size_t kMaxFilteredDim = 8192;

// Returns a bound on the error of the float32 product of a unit query and a row of this norm. Each
// of `dim` additions is off by at most half of FLT_EPSILON times the norm, or by FLT_MIN if it
// underflows. The other half, and the 8, cover the rounding of the inputs and of the threshold.
float MarginOf(double norm, size_t dim) {
  if (norm > FLT_MAX / 4) return HUGE_VALF;  // A sum could overflow.
  return static_cast<float>(static_cast<double>(dim + 8) * (FLT_EPSILON * norm + 2 * FLT_MIN));
}

double Reciprocal(double norm) { return norm > 0 ? 1 / norm : 0; }

}  // namespace

ExactSearch::ExactSearch(const v1::SearchShardRequest& request, size_t dim)
    : dim_(dim),
      cosine_(request.metric() == v1::METRIC_COSINE),
      block_rows_(std::clamp<size_t>(kBlockBytes / (sizeof(float) * dim * kRowTile), 1, 64) *
                  kRowTile),
      rows_(block_rows_ * dim) {
  const size_t count = request.queries_size() / dim;
  std::span<const int64_t> excluded = wire::SpanOf(request.excluded());
  queries_.reserve(count);
  for (int i = 0; i < count; ++i) {
    const std::span<const float> values = wire::SpanOf(request.queries()).subspan(i * dim, dim);
    const size_t left_out = request.excluded_counts().empty() ? 0 : request.excluded_counts(i);
    queries_.push_back({values, Norm(values),
                        request.floors().empty() ? -HUGE_VAL : request.floors(i),
                        excluded.first(left_out), wire::TopRows(request.top())});
    excluded = excluded.subspan(left_out);
  }
  thresholds_.resize((count + kQueryGroup - 1) / kQueryGroup * kQueryGroup, HUGE_VALF);
  if (dim > kMaxFilteredDim) return;
  unit_queries_.resize(thresholds_.size() * dim);
  for (size_t i = 0; i < count; ++i) {
    const double scale = Reciprocal(queries_[i].norm);
    for (size_t column = 0; column < dim; ++column) {
      unit_queries_[PlaceInGroups(i, column, dim)] =
          static_cast<float>(queries_[i].values[column] * scale);
    }
    SetThreshold(i);
  }
  if (cosine_) unit_rows_.resize(rows_.size());
}

bool ExactSearch::AddRow(int64_t id) {
  const double norm = Norm({next_row(), dim_});
  if (!std::isfinite(norm)) return false;
  ids_.push_back(id);
  norms_.push_back(norm);
  if (ids_.size() == block_rows_) SearchBlock();
  return true;
}

void ExactSearch::SearchBlock() {
  const size_t count = ids_.size();
  if (dim_ > kMaxFilteredDim) {
    for (size_t query = 0; query < queries_.size(); ++query) {
      for (size_t row = 0; row < count; ++row) Score(query, row);
    }
  } else {
    margins_.assign((count + kRowTile - 1) / kRowTile * kRowTile, 0);
    for (size_t row = 0; row < count; ++row) {
      margins_[row] = MarginOf(cosine_ ? 1 : norms_[row], dim_);
      if (!cosine_) continue;
      const double scale = Reciprocal(norms_[row]);
      for (size_t i = row * dim_; i < (row + 1) * dim_; ++i) {
        unit_rows_[i] = static_cast<float>(rows_[i] * scale);
      }
    }
    const float* const rows = cosine_ ? unit_rows_.data() : rows_.data();
    FilterByScore({dim_, unit_queries_.data(), thresholds_, rows, margins_},
                  [&](size_t query, size_t row) {
                    if (query < queries_.size() && row < count) Score(query, row);
                  });
  }
  ids_.clear();
  norms_.clear();
}

void ExactSearch::Score(size_t query, size_t row) {
  Query& asked = queries_[query];
  // Many rows of zeros would tie, and all pass the filter.
  const double norms = asked.norm * norms_[row];
  double score = norms == 0 ? 0 : DotProduct(asked.values, {&rows_[row * dim_], dim_});
  if (cosine_ && score != 0) score = std::clamp(score / norms, -1.0, 1.0);
  if (score < asked.floor || std::ranges::binary_search(asked.excluded, ids_[row])) return;
  asked.best.Offer({score, ids_[row]});
  if (asked.best.floor() <= asked.floor) return;
  asked.floor = asked.best.floor();
  SetThreshold(query);
}

void ExactSearch::SetThreshold(size_t query) {
  const Query& asked = queries_[query];
  const double scaled = cosine_ || asked.norm == 0 ? asked.floor : asked.floor / asked.norm;
  // Only a row with an infinite margin can score beyond these.
  thresholds_[query] = static_cast<float>(std::clamp<double>(scaled, -FLT_MAX, FLT_MAX));
}

void ExactSearch::Finish(v1::SearchShardResponse& reply) {
  SearchBlock();
  for (const Query& query : queries_) {
    reply.add_counts(query.best.unordered().size());
    for (const auto [score, id] : query.best.unordered()) {
      reply.add_ids(id);
      reply.add_scores(score);
    }
  }
}

}  // namespace rowbank::server
