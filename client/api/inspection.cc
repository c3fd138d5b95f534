// Converts between the public structs of rowbank/inspection.h and the messages of an Inspector.
#include "rowbank/inspection.h"

#include <utility>

#include "client/api/access.h"
#include "client/api/session.h"
#include "client/ops/inspector.h"
#include "client/ops/snapshots.h"
#include "core/status.h"

namespace rowbank {
namespace {

// With `counted`, it asks the servers for the table's counts.
absl::StatusOr<client::Inspector> MakeInspector(const Table& table, const CallOptions& call,
                                                const ProgressCallback& progress, bool counted) {
  const client::TableState& state = client::Access::StateOf(table);
  RB_ASSIGN_OR_RETURN(net::CallContext context, state.session->Begin(call));
  const client::Cluster& cluster = state.session->cluster();
  client::FoundTable found = {state.table, {table.spec(), table.id(), table.generation()}};
  if (const std::string& snapshot = state.table->snapshot().name; counted && !snapshot.empty()) {
    RB_ASSIGN_OR_RETURN(const client::FoundTable saved,
                        client::OpenSnapshotTable(cluster, snapshot, table.spec().name, context));
    found.info = saved.info;
  } else if (counted) {
    RB_RETURN_IF_ERROR(cluster.Count({&found, 1}, context));
  }
  return client::Inspector{cluster, std::move(found), std::move(context), SIZE_MAX, progress};
}

void AddRows(std::span<const IdOrKey> rows, google::protobuf::RepeatedField<int64_t>& ids,
             google::protobuf::RepeatedPtrField<std::string>& keys) {
  for (const IdOrKey& row : rows) {
    const int64_t* const id = std::get_if<int64_t>(&row);
    id != nullptr ? ids.Add(*id) : keys.Add(std::string(std::get<std::string>(row)));
  }
}

template <typename Row>
std::optional<std::string> KeyOf(const Row& row) {
  return row.has_key() ? std::optional(row.key()) : std::nullopt;
}

template <typename T>
std::vector<T> ToVector(const google::protobuf::RepeatedField<T>& field) {
  return {field.begin(), field.end()};
}

RowSummary SummaryOf(const v1::RowState& row) {
  return {row.id(),      KeyOf(row),      row.norm(),
          row.updates(), row.last_step(), absl::FromUnixSeconds(row.write_time())};
}

absl::StatusOr<std::vector<Neighbor>> Nearest(const Table& table, v1::FindNearestRequest request,
                                              const NearestOptions& options,
                                              const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      MakeInspector(table, call, options.progress, options.progress != nullptr));
  request.set_top(options.top);
  request.set_metric(static_cast<v1::Metric>(options.metric));
  AddRows(options.exclude, *request.mutable_exclude_ids(), *request.mutable_exclude_keys());
  RB_ASSIGN_OR_RETURN(const v1::FindNearestResponse reply, inspector.Nearest(request));
  std::vector<Neighbor> neighbors;
  for (const v1::Neighbor& row : reply.neighbors()) {
    neighbors.push_back({row.id(), KeyOf(row), row.score()});
  }
  return neighbors;
}

}  // namespace

absl::StatusOr<std::vector<RowState>> InspectRows(const Table& table, std::span<const IdOrKey> rows,
                                                  const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      MakeInspector(table, call, {}, /*counted=*/false));
  v1::InspectRowsRequest request;
  AddRows(rows, *request.mutable_ids(), *request.mutable_keys());
  RB_ASSIGN_OR_RETURN(const v1::InspectRowsResponse reply, inspector.Rows(request));
  std::vector<RowState> states;
  for (const v1::RowState& row : reply.rows()) {
    states.push_back(
        {SummaryOf(row), row.stored(), ToVector(row.values()), ToVector(row.columns())});
    for (const v1::RowState::Tensor& part : row.state()) {
      states.back().state.push_back({part.name(), ToVector(part.values())});
    }
  }
  return states;
}

absl::StatusOr<TableStats> GetTableStats(const Table& table, const StatsOptions& options,
                                         const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      MakeInspector(table, call, options.progress, /*counted=*/true));
  v1::GetTableStatsRequest request;
  request.set_top(options.top);
  request.set_bins(options.bins);
  RB_ASSIGN_OR_RETURN(const v1::TableStats reply, inspector.Stats(request));
  const v1::TableStats::Norms& norms = reply.norms();
  TableStats stats = {.rows = reply.rows(),
                      .bytes = reply.bytes(),
                      .step = reply.table().step(),
                      .norms = {norms.min(), norms.mean(), norms.max(), norms.zeros(),
                                ToVector(norms.edges()), ToVector(norms.counts())}};
  for (const v1::TableStats::Shard& shard : reply.shards()) {
    stats.shards.push_back({shard.server(), shard.rows(), shard.bytes()});
  }
  for (const v1::RowState& row : reply.largest()) stats.largest.push_back(SummaryOf(row));
  for (const v1::RowState& row : reply.most_updated()) stats.most_updated.push_back(SummaryOf(row));
  for (const v1::RowState& row : reply.stalest()) stats.stalest.push_back(SummaryOf(row));
  return stats;
}

absl::StatusOr<std::vector<Neighbor>> FindNearest(const Table& table, std::span<const float> vector,
                                                  const NearestOptions& options,
                                                  const CallOptions& call) {
  v1::FindNearestRequest request;
  request.mutable_vector()->Assign(vector.begin(), vector.end());
  return Nearest(table, std::move(request), options, call);
}

absl::StatusOr<std::vector<Neighbor>> FindNearest(const Table& table, const IdOrKey& row,
                                                  const NearestOptions& options,
                                                  const CallOptions& call) {
  v1::FindNearestRequest request;
  const int64_t* const id = std::get_if<int64_t>(&row);
  id != nullptr ? request.set_id(*id) : request.set_key(std::get<std::string>(row));
  return Nearest(table, std::move(request), options, call);
}

absl::StatusOr<SearchResult> Search(const Table& table, std::span<const float> queries,
                                    const SearchOptions& options, const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      MakeInspector(table, call, options.progress, options.progress != nullptr));
  return inspector.Search(
      {queries, options.top, static_cast<v1::Metric>(options.metric), options.exclude});
}

}  // namespace rowbank
