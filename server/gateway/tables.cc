// The gateway's calls that alter and sweep a table.
#include "client/engine/infos.h"
#include "client/ops/policies.h"
#include "core/status.h"
#include "proto/convert.h"
#include "server/gateway/gateway.h"

namespace rowbank::server {

absl::StatusOr<v1::AlterTableResponse> Gateway::AlterTable(v1::AlterTableRequest& request,
                                                           Call& call) {
  RB_ASSIGN_OR_RETURN(const Alteration alteration, wire::FromProto(request.alteration()));
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const Tables tables, Open({&request.table(), 1}, ContextOf(call)));
  RB_RETURN_IF_ERROR(CheckGeneration(*tables[0], request.generation()));
  RB_ASSIGN_OR_RETURN(const TableInfo info,
                      client::Alter(*cluster, *tables[0], alteration, ContextOf(call)));
  v1::AlterTableResponse reply;
  *reply.mutable_table() = client::ToProto(info);
  return reply;
}

absl::StatusOr<v1::SweepTableResponse> Gateway::SweepTable(v1::SweepTableRequest& request,
                                                           Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const Tables tables, Open({&request.table(), 1}, ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const int64_t removed, client::Sweep(*cluster, *tables[0], ContextOf(call)));
  v1::SweepTableResponse reply;
  reply.set_rows_removed(removed);
  return reply;
}

}  // namespace rowbank::server
