#include "server/search/search_shard.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#include "core/float_mode.h"
#include "core/row_codec.h"
#include "core/status.h"
#include "proto/inspection_protocol.h"
#include "server/rows/expiry.h"
#include "server/search/exact_search.h"
#include "server/shard/read.h"
#include "server/shard/walk.h"

namespace rowbank::server {
namespace {

// A cautious figure for one core, in floats of the queries times rows.
constexpr double kProductsPerSecond = 1e10;

absl::Status CheckSearchRequest(const TableSpec& spec, const v1::SearchShardRequest& request) {
  RB_RETURN_IF_ERROR(
      wire::CheckSearch(spec, wire::SpanOf(request.queries()), request.top(), request.metric()));
  const int count = request.queries_size() / spec.dim;
  const auto& lengths = request.excluded_counts();
  const bool well_formed =
      count > 0 && count <= wire::kMaxSearchQueries && request.top() > 0 &&
      request.queries_size() <= wire::kMaxSearchFloats &&
      count * request.top() <= wire::kMaxSearchResults &&
      (request.floors().empty() || request.floors_size() == count) &&
      std::ranges::none_of(request.floors(), [](double floor) { return std::isnan(floor); }) &&
      (lengths.empty() || lengths.size() == count) &&
      request.excluded_size() <= wire::kMaxExcluded &&
      std::accumulate(lengths.begin(), lengths.end(), int64_t{0}) == request.excluded_size();
  if (well_formed) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "malformed message: the search is empty, too large, or has lists that do not fit its "
      "queries");
}

// Searches the rows that a walk visits.
class PageSearch {
 public:
  PageSearch(const ReadSource& source, const v1::SearchShardRequest& request)
      : table_(*source.table),
        expiry_(table_, table_.Time(source.now)),
        codec_(table_.spec),
        search_(request, table_.spec.dim) {}

  void operator()(const storage::WalkedValue& row) {
    ++rows_;
    if (row.size == table_.layout.stored_bytes()) {
      const char* const bytes = &row.head.front();
      if (expiry_.Covers(bytes)) return;
      codec_.DecodeValues(bytes, search_.next_row());
      if (search_.AddRow(row.id)) return;
    }
    status_.Update(DamagedRowError(table_, row.id));
  }

  absl::StatusOr<v1::SearchShardResponse> Finish(std::optional<int64_t> next_id) {
    RB_RETURN_IF_ERROR(table_.CheckNotDropped());
    RB_RETURN_IF_ERROR(status_);
    v1::SearchShardResponse reply;
    if (next_id) reply.set_next_id(*next_id);
    reply.set_rows(rows_);
    search_.Finish(reply);
    return reply;
  }

 private:
  const ShardTable& table_;
  const Expiry expiry_;
  const RowCodec codec_;
  ExactSearch search_;
  int64_t rows_ = 0;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<v1::SearchShardResponse> SearchShard(Shard& shard, ShardSnapshot* snapshot,
                                                    const v1::SearchShardRequest& request,
                                                    absl::Duration time_left) {
  RB_ASSIGN_OR_RETURN(const ReadSource source, FindSource(shard, request.table(), snapshot));
  const ShardTable& table = *source.table;
  RB_RETURN_IF_ERROR(table.Annotate(CheckSearchRequest(table.spec, request)));
  const DefaultFloatMode mode;
  const RowWalk walk = {
      .store = shard.store(),
      .snapshot = snapshot,
      .table = table,
      .first_id = request.has_first_id() ? std::optional(request.first_id()) : std::nullopt,
      .time_left = time_left,
      .time_per_row = absl::Seconds(request.queries_size() / kProductsPerSecond)};
  return walk.Page([&] { return PageSearch(source, request); });
}

}  // namespace rowbank::server
