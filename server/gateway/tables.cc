// The gateway's methods that create, describe, alter, rename and drop tables.
#include "client/engine/infos.h"
#include "client/ops/policies.h"
#include "core/status.h"
#include "proto/convert.h"
#include "server/gateway/gateway.h"

namespace rowbank::server {
namespace {

absl::StatusOr<v1::CreateTableResponse> CreateTable(GatewayCall& call,
                                                    v1::CreateTableRequest& request) {
  RB_ASSIGN_OR_RETURN(const TableSpec spec, wire::FromProto(request.spec()));
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      call.cluster().CreateTable(spec, request.reset(), call.context()));
  v1::CreateTableResponse reply;
  *reply.mutable_table() = client::ToProto(found.info);
  reply.set_existed(found.existed);
  return reply;
}

absl::StatusOr<v1::DescribeTableResponse> DescribeTable(GatewayCall& call,
                                                        v1::DescribeTableRequest& request) {
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      call.cluster().FindTable(request.table(), call.context()));
  v1::DescribeTableResponse reply;
  *reply.mutable_table() = client::ToProto(found.info);
  return reply;
}

absl::StatusOr<v1::ListTablesResponse> ListTables(GatewayCall& call,
                                                  v1::ListTablesRequest& /*request*/) {
  RB_ASSIGN_OR_RETURN(const auto tables, call.cluster().FindTables({}, call.context()));
  v1::ListTablesResponse reply;
  for (const client::FoundTable& found : tables) *reply.add_tables() = client::ToProto(found.info);
  return reply;
}

absl::StatusOr<v1::DropTableResponse> DropTable(GatewayCall& call, v1::DropTableRequest& request) {
  RB_RETURN_IF_ERROR(call.cluster().DropTable(request.table(), call.context()));
  return v1::DropTableResponse();
}

absl::StatusOr<v1::RenameTableResponse> RenameTable(GatewayCall& call,
                                                    v1::RenameTableRequest& request) {
  RB_ASSIGN_OR_RETURN(
      const client::FoundTable found,
      call.cluster().RenameTable(request.table(), request.new_name(), call.context()));
  v1::RenameTableResponse reply;
  *reply.mutable_table() = client::ToProto(found.info);
  return reply;
}

absl::StatusOr<v1::AlterTableResponse> AlterTable(GatewayCall& call,
                                                  v1::AlterTableRequest& request) {
  RB_ASSIGN_OR_RETURN(const Alteration alteration, wire::FromProto(request.alteration()));
  RB_ASSIGN_OR_RETURN(const auto table, call.Open(request.table(), request.generation()));
  RB_ASSIGN_OR_RETURN(const TableInfo info,
                      client::Alter(call.cluster(), *table, alteration, call.context()));
  v1::AlterTableResponse reply;
  *reply.mutable_table() = client::ToProto(info);
  return reply;
}

absl::StatusOr<v1::SweepTableResponse> SweepTable(GatewayCall& call,
                                                  v1::SweepTableRequest& request) {
  RB_ASSIGN_OR_RETURN(const auto table, call.Open(request.table(), 0));
  RB_ASSIGN_OR_RETURN(const int64_t removed, client::Sweep(call.cluster(), *table, call.context()));
  v1::SweepTableResponse reply;
  reply.set_rows_removed(removed);
  return reply;
}

}  // namespace

void AddTableMethods(Gateway& gateway) {
  const Lanes& lanes = gateway.lanes();
  gateway.Add(wire::kCreateTable, lanes.small_plain,
              Rule::TrainOrOwner(ResetsTable<v1::CreateTableRequest>), CreateTable);
  gateway.Add(wire::kDescribeTable, lanes.small_plain, Role::kRead, DescribeTable);
  gateway.Add(wire::kListTables, lanes.small_plain, Role::kRead, ListTables);
  gateway.Add(wire::kDropTable, lanes.small_plain, Role::kOwner, DropTable);
  gateway.Add(wire::kRenameTable, lanes.small_plain, Role::kOwner, RenameTable);
  gateway.Add(wire::kAlterTable, lanes.slow_plain, Role::kOwner, AlterTable);
  gateway.Add(wire::kSweepTable, lanes.slow_plain, Role::kOwner, SweepTable);
}

}  // namespace rowbank::server
