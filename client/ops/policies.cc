#include "client/ops/policies.h"

#include <utility>

#include "client/engine/pager.h"
#include "client/ops/table_builder.h"
#include "core/policies.h"
#include "core/status.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

absl::StatusOr<TableInfo> Alter(Cluster& cluster, const RemoteTable& table,
                                const Alteration& alteration, const net::CallContext& context) {
  RB_RETURN_IF_ERROR(table.CheckLive());
  RB_ASSIGN_OR_RETURN(FoundTable found, cluster.FindTable(table.spec().name, context));
  if (found.info.id != table.id()) return wire::StaleTableError(table.spec().name);
  RB_ASSIGN_OR_RETURN(const TableSpec after, Altered(found.info.spec, alteration));
  if (alteration.optimizer) {
    if (found.info.spec.frozen && after.frozen) return wire::FrozenError(after.name);
    if (found.info.spec.frozen) {
      // Nothing can take a frozen table's place.
      RB_RETURN_IF_ERROR(Alter(cluster, table, {.frozen = false}, context).status());
    }
    TableBuilder builder(cluster);
    RB_RETURN_IF_ERROR(builder.Begin(after, &table, found.info.temporary, context));
    RB_RETURN_IF_ERROR(builder.Copy(table, v1::ROW_PORTION_VALUES, context).status());
    RB_ASSIGN_OR_RETURN(found, builder.Publish(/*step=*/0, context));
    return std::move(found.info);
  }
  // Or the rows that have expired would come back, unless a sweep had happened to reach them.
  if (ExpiresSooner(found.info.spec, after)) {
    RB_RETURN_IF_ERROR(Sweep(cluster, table, context).status());
  }

  v1::AlterEntryRequest request;
  table.FillRef(*request.mutable_table());
  *request.mutable_alteration() = wire::ToProto(alteration);
  request.set_step(table.step());
  const auto reply = cluster.CallCoordinator(wire::kAlterEntry, request, context);
  RB_RETURN_IF_ERROR(table.Named(reply.status()));
  RB_ASSIGN_OR_RETURN(found, cluster.Adopt(reply->table()));
  absl::Status status;
  if (alteration.frozen == true) {
    status =
        cluster.CallCoordinator(wire::kSettleWrites, v1::SettleWritesRequest(), context).status();
  }
  if (status.ok()) status = cluster.Count({&found, 1}, context);
  RB_RETURN_IF_ERROR(table.Named(Prefixed("it has been altered, but then", status)));
  return std::move(found.info);
}

absl::StatusOr<int64_t> Sweep(const Cluster& cluster, const RemoteTable& table,
                              const net::CallContext& context) {
  int64_t removed = 0;
  const auto take = [&](v1::SweepShardRequest& request, const v1::SweepShardResponse& page) {
    removed += page.rows_removed();
    return ContinueAtNextId(request, page);
  };
  ShardPager pager(cluster, wire::kSweepShard, table);
  RB_RETURN_IF_ERROR(table.Named(pager.FetchAll(take, context)));
  return removed;
}

}  // namespace rowbank::client
