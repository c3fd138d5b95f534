// The gateway's calls of inspection.proto.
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

}  // namespace

absl::StatusOr<client::Inspector> Gateway::Inspect(const std::string& table, size_t max_bytes,
                                                   Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(client::FoundTable found, cluster->FindTable(table, ContextOf(call)));
  return client::Inspector{*cluster, std::move(found), ContextOf(call), max_bytes};
}

absl::StatusOr<v1::InspectRowsResponse> Gateway::InspectRows(v1::InspectRowsRequest& request,
                                                             Call& call) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      Inspect(request.table(), max_call_bytes_, call));
  const TableSpec& spec = inspector.table.info.spec;
  const size_t rows = request.ids_size() + request.keys_size();
  const size_t weight = request.ByteSizeLong() + rows * kRowMessageBytes;
  // How long the rows of a sparse variable are shows only once they are read.
  RB_RETURN_IF_ERROR(Admit(spec.pattern ? std::max(weight, max_call_bytes_)
                                        : weight + rows * RowLayout(spec).floats() * sizeof(float),
                           call));
  return inspector.Rows(request);
}

absl::StatusOr<v1::TableStats> Gateway::GetTableStats(v1::GetTableStatsRequest& request,
                                                      Call& call) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      Inspect(request.table(), kMostKeyBytes, call));
  return inspector.Stats(request);
}

absl::StatusOr<v1::FindNearestResponse> Gateway::FindNearest(v1::FindNearestRequest& request,
                                                             Call& call) {
  RB_ASSIGN_OR_RETURN(const client::Inspector inspector,
                      Inspect(request.table(), kMostKeyBytes, call));
  return inspector.Nearest(request);
}

}  // namespace rowbank::server
