#include "client/ops/policies.h"

#include <utility>

#include "client/engine/pages.h"
#include "client/engine/session.h"
#include "core/policies.h"
#include "core/status.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank {
namespace client {
namespace {

absl::Status SettleWrites(const Cluster& cluster, const CallContext& context) {
  v1::SettleWritesRequest request;
  request.set_cluster_id(cluster.map().cluster_id);
  v1::SettleWritesResponse reply;
  return cluster.channels().Call(Cluster::kCoordinatorShard, wire::kSettleWrites, request, reply,
                                 context);
}

}  // namespace

absl::StatusOr<TableInfo> Alter(Cluster& cluster, const RemoteTable& table,
                                const Alteration& alteration, const CallContext& context) {
  RB_ASSIGN_OR_RETURN(FoundTable found, cluster.FindTable(table.spec().name, context));
  if (found.info.id != table.id()) return wire::StaleTableError(table.spec().name);
  RB_ASSIGN_OR_RETURN(const TableSpec after, Altered(found.info.spec, alteration));
  // Or the rows that have expired would come back, unless a sweep had happened to reach them.
  if (ExpiresSooner(found.info.spec, after)) {
    RB_RETURN_IF_ERROR(Sweep(cluster, table, context).status());
  }

  v1::AlterEntryRequest request;
  request.set_cluster_id(cluster.map().cluster_id);
  table.FillRef(*request.mutable_table());
  *request.mutable_alteration() = wire::ToProto(alteration);
  request.set_step(table.step());
  v1::AddTableResponse reply;
  RB_RETURN_IF_ERROR(table.Named(cluster.channels().Call(
      Cluster::kCoordinatorShard, wire::kAlterEntry, request, reply, context)));
  RB_ASSIGN_OR_RETURN(found, cluster.Adopt(reply.table()));
  absl::Status status =
      alteration.frozen == true ? SettleWrites(cluster, context) : absl::OkStatus();
  if (status.ok()) status = cluster.Count({&found, 1}, context);
  RB_RETURN_IF_ERROR(table.Named(Prefixed("it has been altered, but then", status)));
  return std::move(found.info);
}

absl::StatusOr<int64_t> Sweep(const Cluster& cluster, const RemoteTable& table,
                              const CallContext& context) {
  v1::SweepShardRequest first;
  table.FillRef(*first.mutable_table());
  int64_t removed = 0;
  const auto take = [&](v1::SweepShardRequest& request, const v1::SweepShardResponse& page) {
    removed += page.rows_removed();
    request.set_first_id(page.next_id());
    return absl::StatusOr<bool>(page.has_next_id());
  };
  RB_RETURN_IF_ERROR(table.Named(
      WalkShards<v1::SweepShardResponse>(cluster, wire::kSweepShard, first, take, context)));
  return removed;
}

}  // namespace client

absl::StatusOr<TableInfo> Table::Alter(const Alteration& alteration,
                                       const CallOptions& call) const {
  client::Session& session = *state_->session;
  RB_ASSIGN_OR_RETURN(const net::CallContext context, session.Begin(call));
  RB_RETURN_IF_ERROR(session.writes().Run(nullptr, context).status());
  return client::Alter(session.cluster(), *state_->table, alteration, context);
}

absl::StatusOr<int64_t> Table::Sweep(const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, state_->session->Begin(call));
  return client::Sweep(state_->session->cluster(), *state_->table, context);
}

}  // namespace rowbank
