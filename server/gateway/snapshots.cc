// The gateway's methods of snapshots.proto.
#include "client/ops/snapshots.h"

#include "client/engine/infos.h"
#include "server/gateway/gateway.h"

namespace rowbank::server {
namespace {

const char* ReplacesSnapshot(const v1::CreateSnapshotRequest& request) {
  return request.replace() ? kToReplaceSnapshot : nullptr;
}

absl::StatusOr<v1::CreateSnapshotResponse> CreateSnapshot(GatewayCall& call,
                                                          v1::CreateSnapshotRequest& request) {
  v1::AddSnapshotRequest asked;
  asked.set_name(request.name());
  asked.set_replace(request.replace());
  asked.mutable_tables()->Swap(request.mutable_tables());
  v1::CreateSnapshotResponse reply;
  RB_ASSIGN_OR_RETURN(*reply.mutable_snapshot(),
                      client::CreateSnapshot(call.cluster(), std::move(asked), call.context()));
  return reply;
}

absl::StatusOr<v1::DescribeSnapshotResponse> DescribeSnapshot(
    GatewayCall& call, v1::DescribeSnapshotRequest& request) {
  RB_ASSIGN_OR_RETURN(const client::Snapshot snapshot,
                      client::OpenSnapshot(call.cluster(), request.snapshot(), call.context()));
  v1::DescribeSnapshotResponse reply;
  *reply.mutable_snapshot() = snapshot.info;
  for (const TableInfo& table : snapshot.tables) *reply.add_tables() = client::ToProto(table);
  return reply;
}

absl::StatusOr<v1::ListSnapshotsResponse> ListSnapshots(GatewayCall& call,
                                                        v1::ListSnapshotsRequest& /*request*/) {
  RB_ASSIGN_OR_RETURN(const auto snapshots, client::ListSnapshots(call.cluster(), call.context()));
  v1::ListSnapshotsResponse reply;
  reply.mutable_snapshots()->Add(snapshots.begin(), snapshots.end());
  return reply;
}

absl::StatusOr<v1::DeleteSnapshotResponse> DeleteSnapshot(GatewayCall& call,
                                                          v1::DeleteSnapshotRequest& request) {
  RB_RETURN_IF_ERROR(client::DeleteSnapshot(call.cluster(), request.snapshot(), call.context()));
  return v1::DeleteSnapshotResponse();
}

absl::StatusOr<v1::RestoreSnapshotResponse> RestoreSnapshot(GatewayCall& call,
                                                            v1::RestoreSnapshotRequest& request) {
  RestoreOptions options;
  for (const auto& table : request.tables()) {
    options.tables.push_back({table.name(), table.new_name()});
  }
  RB_ASSIGN_OR_RETURN(const auto tables, client::RestoreSnapshot(call.cluster(), request.snapshot(),
                                                                 options, call.context()));
  v1::RestoreSnapshotResponse reply;
  for (const client::FoundTable& found : tables) *reply.add_tables() = client::ToProto(found.info);
  return reply;
}

absl::StatusOr<v1::DiffSnapshotResponse> DiffSnapshot(GatewayCall& call,
                                                      v1::DiffSnapshotRequest& request) {
  DiffOptions options = {.tables = {request.tables().begin(), request.tables().end()}};
  if (!request.to().empty()) options.to = request.to();
  if (request.has_top()) options.top = request.top();
  return client::DiffSnapshot(call.cluster(), request.snapshot(), options, call.context());
}

}  // namespace

void AddSnapshotMethods(Gateway& gateway) {
  const Lane& lane = gateway.lanes().slow_plain;
  gateway.Add(wire::kCreateSnapshot, lane, Rule::TrainOrOwner(ReplacesSnapshot), CreateSnapshot);
  gateway.Add(wire::kDescribeSnapshot, lane, Role::kRead, DescribeSnapshot);
  gateway.Add(wire::kListSnapshots, lane, Role::kRead, ListSnapshots);
  gateway.Add(wire::kDiffSnapshot, lane, Role::kRead, DiffSnapshot);
  gateway.Add(wire::kDeleteSnapshot, lane, Role::kOwner, DeleteSnapshot);
  gateway.Add(wire::kRestoreSnapshot, lane, Role::kOwner, RestoreSnapshot);
}

}  // namespace rowbank::server
