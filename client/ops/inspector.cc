#include "client/ops/inspector.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "client/engine/infos.h"
#include "client/engine/pager.h"
#include "client/engine/planned_keys.h"
#include "client/ops/progress_counter.h"
#include "core/ids.h"
#include "core/keys.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/inspection_protocol.h"
#include "rowbank/inspection.h"
#include "rowbank/keys.h"

namespace rowbank::client {
namespace {

using google::protobuf::RepeatedPtrField;

constexpr size_t kIdsAtOnce = 2048;

bool HasKeys(const Inspector& self) { return self.table.table->spec().keys == KeyType::kString; }

absl::Status Named(const Inspector& self, const absl::Status& status) {
  return self.table.table->Named(status);
}

absl::Status CheckAnswerSize(const Inspector& self, size_t bytes) {
  if (bytes <= self.max_bytes) return absl::OkStatus();
  return Named(self, absl::ResourceExhaustedError(
                         absl::StrFormat("the answer would take more than %s: ask for fewer rows",
                                         FormatBytes(self.max_bytes))));
}

// One row for each id.
absl::StatusOr<v1::InspectRowsResponse> FetchRowStates(const Inspector& self,
                                                       std::span<const int64_t> ids,
                                                       bool only_keys) {
  const ShardMap& map = self.cluster.map();
  v1::InspectRowsResponse all;
  // For each shard, the places of the rows that it has yet to send, the next one last.
  std::vector<std::vector<int>> owed(map.owners.size());
  for (int i = static_cast<int>(ids.size()) - 1; i >= 0; --i) {
    owed[ShardOf(ids[i], static_cast<int>(owed.size()))].push_back(i);
    all.add_rows();
  }
  size_t bytes = 0;
  while (true) {
    std::vector<v1::ReadRowStatesRequest> requests;
    for (size_t shard = 0; shard < owed.size(); ++shard) {
      if (owed[shard].empty() || requests.size() == PagesAtOnce(self.cluster)) continue;
      v1::ReadRowStatesRequest& request = requests.emplace_back();
      request.set_cluster_id(map.cluster_id);
      self.table.table->FillRef(*request.mutable_table());
      request.set_shard(shard);
      request.set_only_keys(only_keys);
      for (size_t i = owed[shard].size(); i > 0 && request.ids_size() < kIdsAtOnce; --i) {
        request.add_ids(ids[owed[shard][i - 1]]);
      }
    }
    if (requests.empty()) return all;
    const auto take = [&](size_t i, v1::InspectRowsResponse& reply) {
      if (reply.rows().empty() || reply.rows_size() > requests[i].ids_size()) {
        return MalformedReply();
      }
      bytes += reply.ByteSizeLong();
      RB_RETURN_IF_ERROR(CheckAnswerSize(self, bytes));
      std::vector<int>& places = owed[requests[i].shard()];
      for (v1::RowState& row : *reply.mutable_rows()) {
        *all.mutable_rows(places.back()) = std::move(row);
        places.pop_back();
      }
      return absl::OkStatus();
    };
    RB_RETURN_IF_ERROR(
        SendToShards(self.cluster, wire::kReadRowStates, requests, take, self.context));
  }
}

// Takes out the rows that have been deleted since they were found.
absl::Status AddKeys(const Inspector& self, RepeatedPtrField<v1::RowState>& rows) {
  if (!HasKeys(self)) return absl::OkStatus();
  std::vector<int64_t> ids;
  for (const v1::RowState& row : rows) ids.push_back(row.id());
  RB_ASSIGN_OR_RETURN(const v1::InspectRowsResponse named,
                      FetchRowStates(self, ids, /*only_keys=*/true));
  for (int i = 0; i < rows.size(); ++i) {
    if (named.rows(i).has_key()) rows[i].set_key(named.rows(i).key());
  }
  rows.erase(std::stable_partition(rows.begin(), rows.end(), std::mem_fn(&v1::RowState::has_key)),
             rows.end());
  return absl::OkStatus();
}

// Hands `take` every page, with its shard.
absl::Status WalkTable(const Inspector& self, v1::WalkShardRequest first,
                       absl::FunctionRef<void(uint32_t, const v1::WalkShardResponse&)> take) {
  self.table.table->FillRef(*first.mutable_table());
  ProgressCounter done(self.progress, self.table.info.rows_stored);
  const auto advance = [&](v1::WalkShardRequest& request, const v1::WalkShardResponse& page) {
    take(request.shard(), page);
    done.Add(page.rows());
    return ContinueAtNextId(request, page);
  };
  ShardPager pager(self.cluster, wire::kWalkShard, std::move(first));
  return pager.FetchAll(advance, self.context);
}

// Returns the keys of the rows that a search has found, but for those deleted since.
absl::StatusOr<absl::flat_hash_map<int64_t, std::string>> KeysOf(
    const Inspector& self, std::span<const std::vector<wire::ScoredRow>> found) {
  std::vector<int64_t> ids;
  for (const auto& rows : found) {
    for (const wire::ScoredRow& row : rows) ids.push_back(row.id);
  }
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  RB_ASSIGN_OR_RETURN(const v1::InspectRowsResponse named,
                      FetchRowStates(self, ids, /*only_keys=*/true));
  absl::flat_hash_map<int64_t, std::string> keys;
  for (const v1::RowState& row : named.rows()) {
    if (row.has_key()) keys[row.id()] = row.key();
  }
  return keys;
}

// The stored row that a search starts from.
absl::StatusOr<v1::RowState> QueryRow(const Inspector& self,
                                      const v1::FindNearestRequest& request) {
  v1::InspectRowsRequest one;
  request.has_key() ? one.add_keys(request.key()) : one.add_ids(request.id());
  RB_ASSIGN_OR_RETURN(const v1::InspectRowsResponse found, self.Rows(one));
  if (found.rows(0).stored()) return found.rows(0);
  const std::string name =
      request.has_key() ? "key " + Quoted(request.key()) : "id " + std::to_string(request.id());
  return Named(self, absl::NotFoundError("it stores no row for " + name));
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> Inspector::IdsNamed(
    std::span<const int64_t> ids, const RepeatedPtrField<std::string>& keys) const {
  Keys checked;
  for (const std::string& key : keys) {
    RB_RETURN_IF_ERROR(Named(*this, CheckKeySize(key)));
    checked.Add(key);
  }
  RB_ASSIGN_OR_RETURN(ids, IdsOf(*table.table, ids, &checked));
  return std::vector<int64_t>(ids.begin(), ids.end());
}

absl::StatusOr<v1::InspectRowsResponse> Inspector::Rows(
    const v1::InspectRowsRequest& request) const {
  RB_ASSIGN_OR_RETURN(const std::vector<int64_t> ids,
                      IdsNamed(wire::SpanOf(request.ids()), request.keys()));
  RB_ASSIGN_OR_RETURN(v1::InspectRowsResponse reply,
                      FetchRowStates(*this, ids, /*only_keys=*/false));
  for (int i = 0; i < request.keys_size(); ++i) {
    v1::RowState& row = *reply.mutable_rows(i);
    if (row.has_key() && row.key() != request.keys(i)) {
      return Named(*this, CollisionError(request.keys(i), "the stored key", row.key()));
    }
    row.set_key(request.keys(i));
  }
  return reply;
}

absl::StatusOr<v1::TableStats> Inspector::Stats(const v1::GetTableStatsRequest& request) const {
  const int top = request.has_top() ? request.top() : StatsOptions().top;
  const int bins = request.has_bins() ? request.bins() : StatsOptions().bins;
  RB_RETURN_IF_ERROR(Named(*this, wire::CheckBetween("top", top, 0, wire::kMaxListedRows)));
  RB_RETURN_IF_ERROR(Named(*this, wire::CheckBetween("bins", bins, 1, wire::kMaxBins)));
  v1::TableStats stats;
  *stats.mutable_table() = ToProto(table.info);
  for (int shard = 0; shard < cluster.channels().size(); ++shard) {
    stats.add_shards()->set_server(cluster.channels().address(shard));
  }

  v1::WalkShardRequest first;
  first.set_top(top);
  wire::Tally tally(top);
  RB_RETURN_IF_ERROR(
      WalkTable(*this, first, [&](uint32_t index, const v1::WalkShardResponse& page) {
        v1::TableStats::Shard& shard = *stats.mutable_shards(static_cast<int>(index));
        shard.set_rows(shard.rows() + page.tally().rows());
        shard.set_bytes(shard.bytes() + page.tally().bytes());
        tally.Merge(page.tally());
      }));
  v1::RowTally total = tally.Take();
  stats.set_rows(total.rows());
  stats.set_bytes(total.bytes());
  *stats.mutable_norms() = wire::NormsOf(total, bins);
  stats.mutable_largest()->Swap(total.mutable_largest());
  stats.mutable_most_updated()->Swap(total.mutable_most_updated());
  stats.mutable_stalest()->Swap(total.mutable_stalest());
  for (auto* rows :
       {stats.mutable_largest(), stats.mutable_most_updated(), stats.mutable_stalest()}) {
    RB_RETURN_IF_ERROR(AddKeys(*this, *rows));
  }
  return stats;
}

absl::StatusOr<v1::FindNearestResponse> Inspector::Nearest(
    const v1::FindNearestRequest& request) const {
  const TableSpec& spec = table.table->spec();
  RB_RETURN_IF_ERROR(Named(*this, wire::CheckSearchable(spec)));
  RB_ASSIGN_OR_RETURN(std::vector<int64_t> excluded,
                      IdsNamed(wire::SpanOf(request.exclude_ids()), request.exclude_keys()));
  google::protobuf::RepeatedField<float> vector = request.vector();
  if (request.has_id() || request.has_key()) {
    if (request.has_id() == request.has_key() || !vector.empty()) {
      return Named(*this, absl::InvalidArgumentError("give only one of id, key and vector"));
    }
    RB_ASSIGN_OR_RETURN(const v1::RowState row, QueryRow(*this, request));
    vector = row.values();
    excluded.push_back(row.id());
  }
  if (vector.size() != spec.dim) {
    return Named(*this, absl::InvalidArgumentError(absl::StrFormat(
                            "wrong shape: the vector has %d floats, but a row has %d",
                            vector.size(), spec.dim)));
  }
  const int top = request.has_top() ? request.top() : NearestOptions().top;
  RB_ASSIGN_OR_RETURN(const SearchResult result,
                      Search({wire::SpanOf(vector), top, request.metric(), {&excluded, 1}}));
  return NeighborsOf(result, 0);
}

absl::StatusOr<SearchResult> Inspector::Search(const SearchInput& input) const {
  RB_ASSIGN_OR_RETURN(auto found, SearchTable(cluster, table, input, max_bytes, progress, context));
  absl::flat_hash_map<int64_t, std::string> keys;
  const size_t places = found.size() * input.top;
  SearchResult result = {.top = input.top,
                         .counts = std::vector<int>(found.size()),
                         .ids = std::vector<int64_t>(places, -1),
                         .scores = std::vector<double>(places, -HUGE_VAL)};
  if (HasKeys(*this)) {
    RB_ASSIGN_OR_RETURN(keys, KeysOf(*this, found));
    result.keys.resize(places);
  }
  size_t key_bytes = 0;
  for (size_t query = 0; query < found.size(); ++query) {
    for (const auto [score, id] : std::exchange(found[query], {})) {
      const size_t place = query * input.top + result.counts[query];
      if (HasKeys(*this)) {
        const auto key = keys.find(id);
        if (key == keys.end()) continue;
        RB_RETURN_IF_ERROR(CheckAnswerSize(*this, key_bytes += key->second.size()));
        result.keys[place] = key->second;
      }
      result.ids[place] = id;
      result.scores[place] = score;
      ++result.counts[query];
    }
  }
  return result;
}

v1::FindNearestResponse NeighborsOf(const SearchResult& result, size_t query) {
  v1::FindNearestResponse reply;
  for (size_t place = query * result.top; reply.neighbors_size() < result.counts[query]; ++place) {
    v1::Neighbor& neighbor = *reply.add_neighbors();
    neighbor.set_id(result.ids[place]);
    neighbor.set_score(result.scores[place]);
    if (!result.keys.empty()) neighbor.set_key(result.keys[place]);
  }
  return reply;
}

}  // namespace rowbank::client
