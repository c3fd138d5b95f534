#include "client/ops/search.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/engine/pager.h"
#include "client/ops/progress_counter.h"
#include "core/status.h"
#include "rowbank/v1/inspection_shards.pb.h"

namespace rowbank::client {
namespace {

// The results of one call then take 4 GiB while they are gathered.
constexpr size_t kMaxResultsInAll = size_t{1} << 28;

absl::Status CheckSearchInput(const TableSpec& spec, const SearchInput& input) {
  RB_RETURN_IF_ERROR(wire::CheckSearch(spec, input.queries, input.top, input.metric));
  const size_t count = input.queries.size() / spec.dim;
  if (count * input.top > kMaxResultsInAll) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d queries with a top of %d are more than the %d results of one search: split them", count,
        input.top, kMaxResultsInAll));
  }
  if (!input.exclude.empty() && input.exclude.size() != count) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "there are %d queries, but %d lists of rows to exclude", count, input.exclude.size()));
  }
  for (const std::vector<int64_t>& ids : input.exclude) {
    if (ids.size() <= wire::kMaxExcluded) continue;
    return absl::InvalidArgumentError(absl::StrFormat("a query can exclude at most %d rows, not %d",
                                                      wire::kMaxExcluded, ids.size()));
  }
  return absl::OkStatus();
}

// Returns where each batch of queries ends, such that every batch fits in one request.
std::vector<size_t> BatchEnds(const SearchInput& input, size_t dim) {
  const size_t count = input.queries.size() / dim;
  const size_t most = std::min(
      {wire::kMaxSearchQueries, wire::kMaxSearchFloats / dim, wire::kMaxSearchResults / input.top});
  std::vector<size_t> ends;
  for (size_t end = 0; end < count; ends.push_back(end)) {
    size_t excluded = 0;
    for (const size_t last = std::min(count, end + most); end < last; ++end) {
      excluded += input.exclude.empty() ? 0 : input.exclude[end].size();
      if (excluded > wire::kMaxExcluded) break;
    }
  }
  return ends;
}

v1::SearchShardRequest BatchRequest(const RemoteTable& table, const SearchInput& input,
                                    size_t begin, size_t end) {
  v1::SearchShardRequest request;
  table.FillRef(*request.mutable_table());
  const auto queries = input.queries.subspan(begin * table.dim(), (end - begin) * table.dim());
  request.mutable_queries()->Assign(queries.begin(), queries.end());
  request.set_top(input.top);
  request.set_metric(input.metric);
  for (size_t query = begin; query < end && !input.exclude.empty(); ++query) {
    std::vector<int64_t> ids = input.exclude[query];
    std::ranges::sort(ids);
    request.add_excluded_counts(ids.size());
    request.mutable_excluded()->Add(ids.begin(), ids.end());
  }
  return request;
}

absl::Status MergePage(const v1::SearchShardResponse& page, std::span<wire::TopRows> best) {
  const int64_t found = std::accumulate(page.counts().begin(), page.counts().end(), int64_t{0});
  if (page.counts_size() != best.size() || page.ids_size() != found ||
      page.scores_size() != found) {
    return MalformedReply();
  }
  for (int query = 0, place = 0; query < page.counts_size(); ++query) {
    for (uint32_t i = 0; i < page.counts(query); ++i, ++place) {
      best[query].Offer({page.scores(place), page.ids(place)});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::vector<wire::ScoredRow>>> SearchTable(
    const Cluster& cluster, const FoundTable& table, const SearchInput& input, size_t max_bytes,
    const ProgressCallback& progress, const net::CallContext& context) {
  const RemoteTable& remote = *table.table;
  RB_RETURN_IF_ERROR(remote.Named(CheckSearchInput(remote.spec(), input)));
  std::vector<std::vector<wire::ScoredRow>> results(input.queries.size() / remote.dim());
  if (input.top == 0) return results;
  const std::vector<size_t> ends = BatchEnds(input, remote.dim());
  ProgressCounter done(progress, table.info.rows_stored * std::ssize(ends));
  size_t begin = 0;
  for (const size_t end : ends) {
    std::vector<wire::TopRows> best(end - begin, wire::TopRows(input.top));
    const auto advance = [&](v1::SearchShardRequest& request,
                             const v1::SearchShardResponse& page) -> absl::StatusOr<bool> {
      RB_RETURN_IF_ERROR(MergePage(page, best));
      done.Add(page.rows());
      request.clear_floors();
      for (const wire::TopRows& rows : best) request.add_floors(rows.floor());
      return ContinueAtNextId(request, page);
    };
    v1::SearchShardRequest first = BatchRequest(remote, input, begin, end);
    // A request and its reply are each there as a message, and as bytes.
    const size_t bytes =
        2 * (first.ByteSizeLong() + best.size() * input.top * sizeof(wire::ScoredRow));
    const size_t at_once = std::clamp<size_t>(max_bytes / bytes, 1, PagesAtOnce(cluster));
    ShardPager pager(cluster, wire::kSearchShard, std::move(first));
    RB_RETURN_IF_ERROR(pager.FetchAll(advance, context, at_once));
    for (wire::TopRows& rows : best) results[begin++] = rows.Take();
  }
  return results;
}

}  // namespace rowbank::client
