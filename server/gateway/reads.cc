// The gateway's methods that read the rows of dense tables.
#include <string>
#include <vector>

#include "client/engine/lookup.h"
#include "client/engine/prefetch.h"
#include "client/engine/scan.h"
#include "core/buffer.h"
#include "proto/convert.h"
#include "proto/packed_rows.h"
#include "proto/protocol.h"
#include "server/gateway/gateway.h"
#include "server/gateway/plain_tensors.h"

namespace rowbank::server {
namespace {

// Calls `kRead` with the request's tables as they were last opened. Whatever goes wrong with those,
// it may be because one has since been replaced, so it then opens them and tries once more.
template <auto kRead, typename Request>
auto WithTables(GatewayCall& call, Request& request) -> decltype(kRead(call, {}, request)) {
  std::vector<std::string> names;
  for (const v1::TableIds& table : request.tables()) names.push_back(table.table());
  if (const RemoteTables tables = call.Remembered(names); !tables.empty()) {
    auto reply = kRead(call, tables, request);
    if (reply.ok() || absl::IsDeadlineExceeded(reply.status())) return reply;
  }
  RB_ASSIGN_OR_RETURN(const RemoteTables tables, call.Open(names));
  return kRead(call, tables, request);
}

absl::StatusOr<v1::LookupResponse> Lookup(GatewayCall& call, const RemoteTables& tables,
                                          v1::LookupRequest& request) {
  RB_ASSIGN_OR_RETURN(const Dtype dtype, wire::FromProto(request.dtype()));
  if (dtype != Dtype::kFloat32 && !request.as_bytes()) {
    return absl::InvalidArgumentError("a dtype other than float32 needs as_bytes");
  }
  std::vector<client::LookupInput> inputs;
  std::vector<Keys> keys(tables.size());
  size_t weight = 0;
  for (int i = 0; i < request.tables_size(); ++i) {
    RB_ASSIGN_OR_RETURN(const auto ids, TakeIds(*tables[i], *request.mutable_tables(i), keys[i]));
    inputs.push_back({.table = tables[i], .ids = ids, .out = {}, .keys = &keys[i]});
    weight += WeightOf(keys[i]) + ids.size() * wire::ReadWeight(RowLayout(tables[i]->spec()));
  }
  RB_RETURN_IF_ERROR(call.Admit(weight));
  std::vector<Buffer> rows;
  for (client::LookupInput& input : inputs) {
    input.out =
        rows.emplace_back(input.ids.size() * input.table->dim() * sizeof(float)).As<float>();
  }
  RB_RETURN_IF_ERROR(client::Lookup(call.cluster(), inputs, call.context()));

  v1::LookupResponse reply;
  for (const client::LookupInput& input : inputs) {
    v1::LookupResponse::Rows& found = *reply.add_tables();
    found.set_dim(input.table->dim());
    if (!request.as_bytes()) {
      found.mutable_values()->Assign(input.out.begin(), input.out.end());
      continue;
    }
    std::string& bytes = *found.mutable_values_bytes();
    bytes.resize(input.out.size() * SizeOf(dtype));
    RB_RETURN_IF_ERROR(
        input.table->Named(wire::PackRows(dtype, input.ids, input.out, bytes.data())));
  }
  return reply;
}

absl::StatusOr<v1::PrefetchResponse> Prefetch(GatewayCall& call, const RemoteTables& tables,
                                              v1::PrefetchRequest& request) {
  std::vector<client::PrefetchInput> inputs;
  std::vector<Keys> keys(tables.size());
  size_t weight = 0;
  for (int i = 0; i < request.tables_size(); ++i) {
    RB_ASSIGN_OR_RETURN(const auto ids, TakeIds(*tables[i], *request.mutable_tables(i), keys[i]));
    inputs.push_back({tables[i], ids});
    weight += WeightOf(keys[i]) + ids.size() * wire::kRowOverhead;
  }
  RB_RETURN_IF_ERROR(call.Admit(weight));
  RB_RETURN_IF_ERROR(client::Prefetch(call.cluster(), inputs, call.context()));
  return v1::PrefetchResponse();
}

absl::Status ScanRows(GatewayCall& call, v1::ScanRowsRequest& request) {
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      call.cluster().FindTable(request.table(), call.context()));
  const auto send = [&](const RowBatch& batch) {
    v1::ScanRowsResponse reply;
    reply.set_dim(found.table->dim());
    GiveTensor(batch.ids, request.as_bytes(), *reply.mutable_ids(), *reply.mutable_ids_bytes());
    GiveTensor(batch.values, request.as_bytes(), *reply.mutable_values(),
               *reply.mutable_values_bytes());
    for (size_t i = 0; batch.keys != nullptr && i < batch.keys->size(); ++i) {
      reply.add_keys(std::string((*batch.keys)[i]));
    }
    return call.Send(wire::Encode(reply));
  };
  return client::ScanRows(call.cluster(), *found.table, send, call.context());
}

}  // namespace

void AddReadMethods(Gateway& gateway) {
  const Lanes& lanes = gateway.lanes();
  gateway.Add(wire::kLookup, lanes.plain, Role::kRead, WithTables<Lookup, v1::LookupRequest>);
  gateway.Add(wire::kPrefetch, lanes.plain, Role::kRead, WithTables<Prefetch, v1::PrefetchRequest>);
  gateway.Add(wire::kScanRows, lanes.scan, Role::kRead, ScanRows);
}

}  // namespace rowbank::server
