// The gateway's methods that concern only sparse variables. It keeps no pattern, which could be of
// any size, and asks the shards each time for the rows at hand.
#include <algorithm>
#include <utility>

#include "client/engine/infos.h"
#include "client/engine/sparse_read.h"
#include "client/ops/prune.h"
#include "client/ops/sparse_create.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "server/gateway/gateway.h"
#include "server/gateway/plain_tensors.h"

namespace rowbank::server {
namespace {

// With a row of more, a message of ReadEntries has that row alone.
constexpr size_t kEntriesInMessage = 32'768;

absl::StatusOr<Coo> TakeCoo(v1::Entries& entries) {
  Coo coo;
  RB_ASSIGN_OR_RETURN(coo.rows,
                      TakeTensor("rows", *entries.mutable_rows(), *entries.mutable_rows_bytes()));
  RB_ASSIGN_OR_RETURN(coo.columns, TakeTensor("columns", *entries.mutable_columns(),
                                              *entries.mutable_columns_bytes()));
  RB_ASSIGN_OR_RETURN(
      coo.values, TakeTensor("values", *entries.mutable_values(), *entries.mutable_values_bytes()));
  return coo;
}

v1::Entries EntriesOf(std::span<const int64_t> ids, const CsrRows& csr, bool as_bytes) {
  v1::Entries entries;
  std::vector<int64_t> wide(csr.values.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    std::fill(wide.begin() + csr.starts[i], wide.begin() + csr.starts[i + 1], ids[i]);
  }
  GiveTensor<int64_t>(wide, as_bytes, *entries.mutable_rows(), *entries.mutable_rows_bytes());
  std::ranges::copy(csr.columns, wide.begin());
  GiveTensor<int64_t>(wide, as_bytes, *entries.mutable_columns(), *entries.mutable_columns_bytes());
  GiveTensor<float>(csr.values, as_bytes, *entries.mutable_values(),
                    *entries.mutable_values_bytes());
  return entries;
}

absl::StatusOr<v1::CreateTableResponse> CreateSparse(GatewayCall& call,
                                                     v1::CreateSparseRequest& request) {
  request.mutable_spec()->mutable_pattern()->Clear();
  RB_ASSIGN_OR_RETURN(const TableSpec spec, wire::FromProto(request.spec()));
  RB_ASSIGN_OR_RETURN(const Coo coo, TakeCoo(*request.mutable_entries()));
  RB_RETURN_IF_ERROR(call.Admit(coo.rows.size() * (kEntryBytes + sizeof(int64_t))));
  RB_ASSIGN_OR_RETURN(
      const client::FoundTable found,
      client::CreateSparse(call.cluster(), spec, coo, request.reset(), call.context()));
  v1::CreateTableResponse reply;
  *reply.mutable_table() = client::ToProto(found.info);
  reply.set_existed(found.existed);
  return reply;
}

absl::Status ReadEntries(GatewayCall& call, v1::ReadEntriesRequest& request) {
  v1::TableIds& asked = *request.mutable_rows();
  RB_ASSIGN_OR_RETURN(const RemoteTables tables, call.Open({&asked.table(), 1}));
  client::RemoteTable& table = *tables.front();
  Keys keys;
  RB_ASSIGN_OR_RETURN(const std::span<const int64_t> listed, TakeIds(table, asked, keys));
  RB_RETURN_IF_ERROR(wire::CheckSparse(table.spec()));

  const auto send = [&](std::span<const int64_t> ids,
                        std::span<const uint32_t> lengths) -> absl::Status {
    for (size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
      size_t entries = lengths[end++];
      for (; end < ids.size() && entries + lengths[end] <= kEntriesInMessage; ++end) {
        entries += lengths[end];
      }
      if (entries == 0) continue;
      const std::span<const int64_t> some = ids.subspan(begin, end - begin);
      // At any --memory, the longest row that it allows fits the budget.
      call.Reserve(2 * entries * kEntryBytes + some.size() * wire::kRowOverhead);
      RB_ASSIGN_OR_RETURN(CsrRows csr,
                          client::ReadCsr(call.cluster(), table, some, call.context()));
      const grpc::ByteBuffer message =
          wire::Encode(EntriesOf(some, std::exchange(csr, {}), request.as_bytes()));
      RB_RETURN_IF_ERROR(call.Send(message));
    }
    return absl::OkStatus();
  };
  if (listed.empty()) return client::ScanPattern(call.cluster(), table, send, call.context());

  std::vector<uint32_t> lengths;
  {
    RB_RETURN_IF_ERROR(call.Admit(listed.size() * wire::kRowOverhead));
    RB_ASSIGN_OR_RETURN(
        const client::Selection selection,
        client::Select(call.cluster(), table, listed, client::Needs::kLengths, call.context()));
    lengths.reserve(listed.size());
    for (const uint32_t slot : selection.slots) lengths.push_back(selection.LengthOf(slot));
  }
  return send(listed, lengths);
}

absl::StatusOr<v1::PruneResponse> Prune(GatewayCall& call, v1::PruneRequest& request) {
  RB_ASSIGN_OR_RETURN(const auto table, call.Open(request.table(), request.generation()));
  if (request.keep_case() == v1::PruneRequest::KEEP_NOT_SET) {
    return table->Named(absl::InvalidArgumentError("give keep_share or keep_count"));
  }
  const Keep keep = request.has_keep_share() ? Keep(KeepShare{request.keep_share()})
                                             : Keep(KeepCount{request.keep_count()});
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      client::Prune(call.cluster(), *table, keep, call.context()));
  v1::PruneResponse reply;
  *reply.mutable_table() = client::ToProto(found.info);
  return reply;
}

}  // namespace

void AddSparseMethods(Gateway& gateway) {
  const Lanes& lanes = gateway.lanes();
  gateway.Add(wire::kCreateSparse, lanes.plain,
              Rule::TrainOrOwner(ResetsTable<v1::CreateSparseRequest>), CreateSparse);
  gateway.Add(wire::kReadEntries, lanes.scan, Role::kRead, ReadEntries);
  gateway.Add(wire::kPrune, lanes.scan, Role::kOwner, Prune);
}

}  // namespace rowbank::server
