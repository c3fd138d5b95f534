// The gateway's methods of inspection.proto.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "client/ops/inspector.h"
#include "client/ops/snapshots.h"
#include "core/row_layout.h"
#include "core/status.h"
#include "proto/inspection_protocol.h"
#include "server/gateway/gateway.h"
#include "server/gateway/plain_tensors.h"

namespace rowbank::server {
namespace {

// For the keys in a list of rows. It is within what the lane has reserved.
constexpr size_t kMostKeyBytes = size_t{1} << 20;
// A message for a row, beside its values.
constexpr size_t kRowMessageBytes = 256;
// A row that a search has found, as the limit on a call counts it.
constexpr size_t kNeighborBytes = 64;

absl::StatusOr<client::Inspector> InspectorOf(GatewayCall& call, const std::string& table,
                                              size_t max_bytes) {
  RB_ASSIGN_OR_RETURN(client::FoundTable found, call.cluster().FindTable(table, call.context()));
  return client::Inspector{call.cluster(), std::move(found), call.context(), max_bytes};
}

absl::StatusOr<v1::InspectRowsResponse> InspectRows(GatewayCall& call,
                                                    v1::InspectRowsRequest& request) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      InspectorOf(call, request.table(), call.max_bytes()));
  const TableSpec& spec = inspector.table.info.spec;
  const size_t rows = request.ids_size() + request.keys_size();
  const size_t weight = request.ByteSizeLong() + rows * kRowMessageBytes;
  // How long the rows of a sparse variable are shows only once they are read.
  RB_RETURN_IF_ERROR(call.Admit(spec.pattern
                                    ? std::max(weight, call.max_bytes())
                                    : weight + rows * RowLayout(spec).floats() * sizeof(float)));
  return inspector.Rows(request);
}

absl::StatusOr<v1::TableStats> GetTableStats(GatewayCall& call, v1::GetTableStatsRequest& request) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      InspectorOf(call, request.table(), kMostKeyBytes));
  return inspector.Stats(request);
}

absl::StatusOr<v1::FindNearestResponse> FindNearest(GatewayCall& call,
                                                    v1::FindNearestRequest& request) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      InspectorOf(call, request.table(), kMostKeyBytes));
  return inspector.Nearest(request);
}

absl::StatusOr<v1::SearchResponse> Search(GatewayCall& call, v1::SearchRequest& request) {
  RB_ASSIGN_OR_RETURN(client::FoundTable found,
                      request.snapshot().empty()
                          ? call.cluster().FindTable(request.table(), call.context())
                          : client::OpenSnapshotTable(call.cluster(), request.snapshot(),
                                                      request.table(), call.context()));
  const auto queries =
      TakeTensor("queries", *request.mutable_queries(), *request.mutable_queries_bytes());
  RB_RETURN_IF_ERROR(found.table->Named(queries.status()));
  const int top = request.has_top() ? request.top() : SearchOptions().top;
  const size_t count = queries->size() / found.table->dim();
  const size_t weight = std::max(
      kMostKeyBytes, request.ByteSizeLong() +
                         count * (1 + std::clamp(top, 0, wire::kMaxNeighbors)) * kNeighborBytes);
  RB_RETURN_IF_ERROR(call.Admit(weight));
  const client::Inspector inspector = {call.cluster(), std::move(found), call.context(), weight};
  std::vector<std::vector<int64_t>> exclude;
  for (const v1::SearchRequest::Exclusions& rows : request.exclude()) {
    RB_ASSIGN_OR_RETURN(exclude.emplace_back(),
                        inspector.IdsNamed(wire::SpanOf(rows.ids()), rows.keys()));
  }
  const v1::Metric metric = request.has_metric() ? request.metric() : v1::METRIC_DOT;
  RB_ASSIGN_OR_RETURN(const SearchResult result,
                      inspector.Search({*queries, top, metric, exclude}));
  v1::SearchResponse reply;
  for (size_t query = 0; query < count; ++query) {
    *reply.add_results() = client::NeighborsOf(result, query);
  }
  return reply;
}

}  // namespace

void AddInspectionMethods(Gateway& gateway) {
  const Lanes& lanes = gateway.lanes();
  gateway.Add(wire::kInspectRows, lanes.small_plain, Role::kRead, InspectRows);
  gateway.Add(wire::kGetTableStats, lanes.scan, Role::kRead, GetTableStats);
  gateway.Add(wire::kFindNearest, lanes.scan, Role::kRead, FindNearest);
  gateway.Add(wire::kSearch, lanes.scan, Role::kRead, Search);
}

}  // namespace rowbank::server
