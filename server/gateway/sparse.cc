// The gateway's calls that concern only sparse variables. It keeps no pattern, which could be of
// any size, and asks the shards each time for the rows at hand.
#include <algorithm>
#include <utility>

#include "client/engine/infos.h"
#include "client/engine/sparse_read.h"
#include "client/ops/sparse_create.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/gateway/gateway.h"
#include "server/gateway/plain_tensors.h"

namespace rowbank::server {
namespace {

// A row, a column and a value, as a plain call has them.
constexpr size_t kEntryBytes = 2 * sizeof(int64_t) + sizeof(float);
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

}  // namespace

absl::StatusOr<v1::CreateTableResponse> Gateway::CreateSparse(v1::CreateSparseRequest& request,
                                                              Call& call) {
  request.mutable_spec()->mutable_pattern()->Clear();
  RB_ASSIGN_OR_RETURN(const TableSpec spec, wire::FromProto(request.spec()));
  RB_ASSIGN_OR_RETURN(const Coo coo, TakeCoo(*request.mutable_entries()));
  RB_RETURN_IF_ERROR(Admit(coo.rows.size() * (kEntryBytes + sizeof(int64_t)), call));
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      client::CreateSparse(*cluster, spec, coo, request.reset(), ContextOf(call)));
  v1::CreateTableResponse reply;
  *reply.mutable_table() = client::ToProto(found.info);
  reply.set_existed(found.existed);
  return reply;
}

absl::Status Gateway::ReadEntries(v1::ReadEntriesRequest& request, Call& call) {
  v1::TableIds& asked = *request.mutable_rows();
  RB_ASSIGN_OR_RETURN(const Tables tables, Open({&asked.table(), 1}, ContextOf(call)));
  client::RemoteTable& table = *tables.front();
  Keys keys;
  RB_ASSIGN_OR_RETURN(const std::span<const int64_t> listed, IdsOf(table, asked, keys));
  RB_RETURN_IF_ERROR(wire::CheckSparse(table.spec()));
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));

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
      call.Hold({});
      call.Hold(work_.Acquire(2 * entries * kEntryBytes + some.size() * wire::kRowOverhead));
      RB_ASSIGN_OR_RETURN(CsrRows csr, client::ReadCsr(*cluster, table, some, ContextOf(call)));
      const grpc::ByteBuffer message =
          wire::Encode(EntriesOf(some, std::exchange(csr, {}), request.as_bytes()));
      RB_RETURN_IF_ERROR(call.Send(message));
    }
    return absl::OkStatus();
  };
  if (listed.empty()) return client::ScanPattern(*cluster, table, send, ContextOf(call));

  std::vector<uint32_t> lengths;
  {
    RB_RETURN_IF_ERROR(Admit(listed.size() * wire::kRowOverhead, call));
    RB_ASSIGN_OR_RETURN(
        const client::Selection selection,
        client::Select(*cluster, table, listed, client::Needs::kLengths, ContextOf(call)));
    lengths.reserve(listed.size());
    for (const uint32_t slot : selection.slots) lengths.push_back(selection.LengthOf(slot));
  }
  return send(listed, lengths);
}

absl::StatusOr<v1::PruneResponse> Gateway::Prune(v1::PruneRequest& request, Call& call) {
  RB_ASSIGN_OR_RETURN(const Tables tables, Open({&request.table(), 1}, ContextOf(call)));
  const client::RemoteTable& table = *tables.front();
  RB_RETURN_IF_ERROR(CheckGeneration(table, request.generation()));
  if (request.keep_case() == v1::PruneRequest::KEEP_NOT_SET) {
    return table.Named(absl::InvalidArgumentError("give keep_share or keep_count"));
  }
  const Keep keep = request.has_keep_share() ? Keep(KeepShare{request.keep_share()})
                                             : Keep(KeepCount{request.keep_count()});
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(const client::FoundTable found,
                      client::Prune(*cluster, table, keep, ContextOf(call)));
  v1::PruneResponse reply;
  *reply.mutable_table() = client::ToProto(found.info);
  return reply;
}

absl::StatusOr<size_t> Gateway::WeightOfEntries(const client::WriteInput& input, Call& call) {
  if (!input.sparse || !input.table->spec().pattern) return 0;
  const Coo& coo = std::get<Coo>(*input.sparse);
  RB_RETURN_IF_ERROR(Admit(coo.rows.size() * kEntryBytes, call));
  std::vector<int64_t> runs;
  std::ranges::unique_copy(coo.rows, std::back_inserter(runs));
  RB_ASSIGN_OR_RETURN(client::Cluster* const cluster, Connect(ContextOf(call)));
  RB_ASSIGN_OR_RETURN(
      const client::Selection selection,
      client::Select(*cluster, *input.table, runs, client::Needs::kLengths, ContextOf(call)));
  return coo.rows.size() * kEntryBytes +
         wire::kSparseReadWeight.Of(selection.rows->size(), selection.rows->entries());
}

}  // namespace rowbank::server
