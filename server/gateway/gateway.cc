// The gateway's catalog calls and reads. Its writes are in gateway_writes.cc.
#include "server/gateway/gateway.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "client/engine/infos.h"
#include "client/engine/lookup.h"
#include "client/engine/planned_keys.h"
#include "client/engine/prefetch.h"
#include "core/buffer.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/packed_rows.h"
#include "proto/protocol.h"
#include "server/gateway/plain_tensors.h"

namespace rowbank::server {

using client::ToProto;

absl::StatusOr<client::Cluster*> Gateway::Connect(const net::CallContext& context) {
  const absl::MutexLock lock(&connect_mutex_);
  if (cluster_ == nullptr) {
    RB_ASSIGN_OR_RETURN(cluster_, client::Cluster::Connect(own_address_, dialer_, context));
    cluster_->KeepNoPatterns();
  }
  return cluster_.get();
}

absl::StatusOr<Gateway::Tables> Gateway::Open(std::span<const std::string> names,
                                              const net::CallContext& context) {
  Tables tables;
  if (names.empty()) return tables;
  RB_RETURN_IF_ERROR(wire::CheckTableCount(names.size()));
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(context));
  RB_ASSIGN_OR_RETURN(const auto found, cluster->FindTables(names, context));
  const absl::MutexLock lock(&mutex_);
  if (opened_.size() > wire::kMaxTables) opened_.clear();
  for (const client::FoundTable& table : found) {
    tables.push_back(opened_[table.info.spec.name] = table.table);
  }
  return tables;
}

Gateway::Tables Gateway::Remembered(std::span<const std::string> names) {
  Tables tables;
  const absl::MutexLock lock(&mutex_);
  for (const std::string& name : names) {
    const auto found = opened_.find(name);
    if (found == opened_.end()) return {};
    tables.push_back(found->second);
  }
  return tables;
}

absl::Status Gateway::CheckGeneration(const client::RemoteTable& table, uint32_t generation) {
  const bool matches = generation == 0 || generation == table.generation();
  return matches ? absl::OkStatus() : wire::StaleTableError(table.spec().name);
}

absl::StatusOr<std::span<const int64_t>> Gateway::IdsOf(const client::RemoteTable& table,
                                                        v1::TableIds& asked, Keys& keys) {
  RB_RETURN_IF_ERROR(CheckGeneration(table, asked.generation()));
  const auto ids = TakeTensor("ids", *asked.mutable_ids(), *asked.mutable_ids_bytes());
  RB_RETURN_IF_ERROR(table.Named(ids.status()));
  keys = KeysFrom(asked.keys());
  return client::IdsOf(table, *ids, &keys);
}

absl::Status Gateway::Admit(size_t weight, Call& call) {
  if (weight > max_call_bytes_) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the call is too large: its rows come to %s, and the limit at this --memory is %s. Split "
        "it, or use the C++ or Python client, which does so by itself",
        FormatBytes(weight), FormatBytes(max_call_bytes_)));
  }
  call.Hold({});
  // Each row is there in the message, in the list of ids, and among the distinct ones.
  call.Hold(work_.Acquire(3 * weight));
  return absl::OkStatus();
}

absl::StatusOr<v1::CreateTableResponse> Gateway::CreateTable(v1::CreateTableRequest& request,
                                                             Call& call) {
  RB_ASSIGN_OR_RETURN(const TableSpec spec, wire::FromProto(request.spec()));
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      cluster->CreateTable(spec, request.reset(), ContextOf(call)));
  v1::CreateTableResponse reply;
  *reply.mutable_table() = ToProto(found.info);
  reply.set_existed(found.existed);
  return reply;
}

absl::StatusOr<v1::DescribeTableResponse> Gateway::DescribeTable(v1::DescribeTableRequest& request,
                                                                 Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      cluster->FindTable(request.table(), ContextOf(call)));
  v1::DescribeTableResponse reply;
  *reply.mutable_table() = ToProto(found.info);
  return reply;
}

absl::StatusOr<v1::ListTablesResponse> Gateway::ListTables(v1::ListTablesRequest& /*request*/,
                                                           Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const auto tables, cluster->FindTables({}, ContextOf(call)));
  v1::ListTablesResponse reply;
  for (const client::FoundTable& found : tables) *reply.add_tables() = ToProto(found.info);
  return reply;
}

absl::StatusOr<v1::DropTableResponse> Gateway::DropTable(v1::DropTableRequest& request,
                                                         Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_RETURN_IF_ERROR(cluster->DropTable(request.table(), ContextOf(call)));
  return v1::DropTableResponse();
}

absl::StatusOr<v1::LookupResponse> Gateway::Lookup(v1::LookupRequest& request, Call& call) {
  std::vector<std::string> names;
  for (const v1::TableIds& table : request.tables()) names.push_back(table.table());
  // Whatever goes wrong with remembered tables, it may be because one has since been replaced.
  if (const Tables tables = Remembered(names); !tables.empty()) {
    absl::StatusOr<v1::LookupResponse> reply = LookupIn(tables, request, call);
    if (reply.ok() || absl::IsDeadlineExceeded(reply.status())) return reply;
  }
  RB_ASSIGN_OR_RETURN(const Tables tables, Open(names, ContextOf(call)));
  return LookupIn(tables, request, call);
}

absl::StatusOr<v1::LookupResponse> Gateway::LookupIn(const Tables& tables,
                                                     v1::LookupRequest& request, Call& call) {
  RB_ASSIGN_OR_RETURN(const Dtype dtype, wire::FromProto(request.dtype()));
  if (dtype != Dtype::kFloat32 && !request.as_bytes()) {
    return absl::InvalidArgumentError("a dtype other than float32 needs as_bytes");
  }
  std::vector<client::LookupInput> inputs;
  std::vector<Keys> keys(tables.size());
  size_t weight = 0;
  for (int i = 0; i < request.tables_size(); ++i) {
    RB_ASSIGN_OR_RETURN(const auto ids, IdsOf(*tables[i], *request.mutable_tables(i), keys[i]));
    inputs.push_back({.table = tables[i], .ids = ids, .out = {}, .keys = &keys[i]});
    weight += WeightOf(keys[i]) + ids.size() * wire::ReadWeight(RowLayout(tables[i]->spec()));
  }
  RB_RETURN_IF_ERROR(Admit(weight, call));
  std::vector<Buffer> rows;
  for (client::LookupInput& input : inputs) {
    input.out =
        rows.emplace_back(input.ids.size() * input.table->dim() * sizeof(float)).As<float>();
  }
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_RETURN_IF_ERROR(client::Lookup(*cluster, inputs, ContextOf(call)));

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

absl::StatusOr<v1::PrefetchResponse> Gateway::Prefetch(v1::PrefetchRequest& request, Call& call) {
  std::vector<std::string> names;
  for (const v1::TableIds& table : request.tables()) names.push_back(table.table());
  if (const Tables tables = Remembered(names); !tables.empty()) {
    absl::Status sent = PrefetchIn(tables, request, call);
    if (sent.ok()) return v1::PrefetchResponse();
    if (absl::IsDeadlineExceeded(sent)) return sent;
  }
  RB_ASSIGN_OR_RETURN(const Tables tables, Open(names, ContextOf(call)));
  RB_RETURN_IF_ERROR(PrefetchIn(tables, request, call));
  return v1::PrefetchResponse();
}

absl::Status Gateway::PrefetchIn(const Tables& tables, v1::PrefetchRequest& request, Call& call) {
  std::vector<client::PrefetchInput> inputs;
  std::vector<Keys> keys(tables.size());
  size_t weight = 0;
  for (int i = 0; i < request.tables_size(); ++i) {
    RB_ASSIGN_OR_RETURN(const auto ids, IdsOf(*tables[i], *request.mutable_tables(i), keys[i]));
    inputs.push_back({tables[i], ids});
    weight += WeightOf(keys[i]) + ids.size() * wire::kRowOverhead;
  }
  RB_RETURN_IF_ERROR(Admit(weight, call));
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  return client::Prefetch(*cluster, inputs, ContextOf(call));
}

absl::Status Gateway::ScanRows(const v1::ScanRowsRequest& request, Call& call) {
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      cluster->FindTable(request.table(), ContextOf(call)));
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
  return cluster->Scan(*found.table, send, ContextOf(call));
}

}  // namespace rowbank::server
