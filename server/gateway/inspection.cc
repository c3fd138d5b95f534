// The gateway's methods of inspection.proto.
#include <algorithm>
#include <string>
#include <utility>

#include "client/ops/inspector.h"
#include "core/row_layout.h"
#include "core/status.h"
#include "server/gateway/gateway.h"

namespace rowbank::server {
namespace {

// For the keys in a list of rows. It is within what the lane has reserved.
constexpr size_t kMostKeyBytes = size_t{1} << 20;
// A message for a row, beside its values.
constexpr size_t kRowMessageBytes = 256;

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

}  // namespace

void AddInspectionMethods(Gateway& gateway) {
  const Lanes& lanes = gateway.lanes();
  gateway.Add(wire::kInspectRows, lanes.small_plain, Role::kRead, InspectRows);
  gateway.Add(wire::kGetTableStats, lanes.scan, Role::kRead, GetTableStats);
  gateway.Add(wire::kFindNearest, lanes.scan, Role::kRead, FindNearest);
}

}  // namespace rowbank::server
