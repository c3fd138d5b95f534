// The gateway's calls of snapshots.proto.
#include <utility>

#include "client/engine/infos.h"
#include "client/ops/snapshots.h"
#include "server/gateway/gateway.h"

namespace rowbank::server {

absl::StatusOr<v1::CreateSnapshotResponse> Gateway::CreateSnapshot(
    v1::CreateSnapshotRequest& request, Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  v1::CreateSnapshotResponse reply;
  RB_ASSIGN_OR_RETURN(*reply.mutable_snapshot(),
                      client::CreateSnapshot(*cluster, request.name(), request.replace(),
                                             absl::ZeroDuration(), ContextOf(call)));
  return reply;
}

absl::StatusOr<v1::DescribeSnapshotResponse> Gateway::DescribeSnapshot(
    v1::DescribeSnapshotRequest& request, Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const client::Snapshot snapshot,
                      client::OpenSnapshot(*cluster, request.snapshot(), ContextOf(call)));
  v1::DescribeSnapshotResponse reply;
  *reply.mutable_snapshot() = snapshot.info;
  for (const TableInfo& table : snapshot.tables) *reply.add_tables() = client::ToProto(table);
  return reply;
}

absl::StatusOr<v1::ListSnapshotsResponse> Gateway::ListSnapshots(
    v1::ListSnapshotsRequest& /*request*/, Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const auto snapshots, client::ListSnapshots(*cluster, ContextOf(call)));
  v1::ListSnapshotsResponse reply;
  reply.mutable_snapshots()->Add(snapshots.begin(), snapshots.end());
  return reply;
}

absl::StatusOr<v1::DeleteSnapshotResponse> Gateway::DeleteSnapshot(
    v1::DeleteSnapshotRequest& request, Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_RETURN_IF_ERROR(client::DeleteSnapshot(*cluster, request.snapshot(), ContextOf(call)));
  return v1::DeleteSnapshotResponse();
}

absl::StatusOr<v1::RestoreSnapshotResponse> Gateway::RestoreSnapshot(
    v1::RestoreSnapshotRequest& request, Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RestoreOptions options;
  for (const auto& table : request.tables()) {
    options.tables.push_back({table.name(), table.new_name()});
  }
  RB_ASSIGN_OR_RETURN(const auto tables, client::RestoreSnapshot(*cluster, request.snapshot(),
                                                                 options, ContextOf(call)));
  v1::RestoreSnapshotResponse reply;
  for (const client::FoundTable& found : tables) *reply.add_tables() = client::ToProto(found.info);
  return reply;
}

absl::StatusOr<v1::DiffSnapshotResponse> Gateway::DiffSnapshot(v1::DiffSnapshotRequest& request,
                                                               Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  DiffOptions options = {.tables = {request.tables().begin(), request.tables().end()}};
  if (!request.to().empty()) options.to = request.to();
  if (request.has_top()) options.top = request.top();
  return client::DiffSnapshot(*cluster, request.snapshot(), options, ContextOf(call));
}

}  // namespace rowbank::server
