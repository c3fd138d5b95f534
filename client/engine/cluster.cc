#include "client/engine/cluster.h"

#include <algorithm>
#include <utility>

#include "core/buffer.h"
#include "core/ids.h"
#include "core/random.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "net/router.h"
#include "net/shard_broadcast.h"
#include "proto/convert.h"
#include "proto/frame.h"
#include "proto/key_list.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

absl::Status MalformedReply() { return absl::InternalError("the reply does not fit the request"); }

}  // namespace

absl::Status About(std::string_view name, const absl::Status& status) {
  const std::string quoted = Quoted(name);
  const bool named = std::string(status.message()).find(quoted) != std::string::npos;
  return named ? status : Prefixed("table " + quoted, status);
}

absl::StatusOr<std::unique_ptr<Cluster>> Cluster::Connect(std::string_view address,
                                                          const net::Dialer& dialer,
                                                          const net::CallContext& context,
                                                          Dtype wire_dtype) {
  RB_RETURN_IF_ERROR(net::CheckNotForked());
  RB_RETURN_IF_ERROR(Validate(wire_dtype));
  RB_RETURN_IF_ERROR(ParseHostPort(address).status());
  const net::Channels entry({std::string(address)}, dialer);
  v1::ShardMap reply;
  RB_RETURN_IF_ERROR(entry.Call(0, wire::kGetShardMap, v1::GetShardMapRequest(), reply, context));
  if (!net::IsWellFormed(reply)) return Prefixed("server " + entry.address(0), MalformedReply());
  return std::unique_ptr<Cluster>(new Cluster(net::Channels(reply, entry), wire_dtype));
}

absl::StatusOr<FoundTable> Cluster::CreateTable(const TableSpec& spec, bool reset,
                                                const net::CallContext& context) {
  RB_RETURN_IF_ERROR(Validate(spec));
  v1::AddTableRequest request;
  request.set_cluster_id(map_.cluster_id);
  request.set_id(RandomId());
  *request.mutable_spec() = wire::ToProto(spec);
  request.set_reset(reset);
  v1::AddTableResponse reply;
  RB_RETURN_IF_ERROR(About(
      spec.name, channels_.Call(kCoordinatorShard, wire::kAddTable, request, reply, context)));
  RB_ASSIGN_OR_RETURN(FoundTable found, Adopt(reply.table()));
  found.existed = reply.table().id() != request.id();
  if (found.existed) RB_RETURN_IF_ERROR(About(spec.name, Count({&found, 1}, context)));
  return found;
}

absl::StatusOr<std::vector<FoundTable>> Cluster::AskCatalog(std::span<const std::string> names,
                                                            const net::CallContext& context) {
  v1::FindTablesRequest request;
  request.set_cluster_id(map_.cluster_id);
  for (const std::string& name : names) {
    // A name that no table can have may not even be text that the wire can carry.
    RB_RETURN_IF_ERROR(Validate({.name = name, .dim = 1}));
    request.add_names(name);
  }
  v1::FindTablesResponse reply;
  RB_RETURN_IF_ERROR(channels_.Call(kCoordinatorShard, wire::kFindTables, request, reply, context));
  if (!names.empty() && reply.tables_size() != names.size()) return MalformedReply();
  std::vector<FoundTable> found;
  for (const v1::CatalogEntry& entry : reply.tables()) {
    RB_ASSIGN_OR_RETURN(found.emplace_back(), Adopt(entry));
  }
  return found;
}

absl::StatusOr<std::vector<FoundTable>> Cluster::FindTables(std::span<const std::string> names,
                                                            const net::CallContext& context) {
  absl::StatusOr<std::vector<FoundTable>> found = AskCatalog(names, context);
  const absl::Status status = found.ok() ? Count(*found, context) : found.status();
  if (status.ok()) return found;
  const bool of_one_table = absl::IsNotFound(status) || absl::IsInvalidArgument(status);
  return names.empty() || of_one_table ? status : About(names.front(), status);
}

absl::StatusOr<FoundTable> Cluster::FindTable(std::string_view name,
                                              const net::CallContext& context) {
  const std::string names[] = {std::string(name)};
  RB_ASSIGN_OR_RETURN(std::vector<FoundTable> found, FindTables(names, context));
  return std::move(found.front());
}

absl::Status Cluster::DropTable(std::string_view name, const net::CallContext& context) {
  const std::string names[] = {std::string(name)};
  const absl::StatusOr<std::vector<FoundTable>> found = AskCatalog(names, context);
  if (!found.ok()) return About(name, found.status());
  v1::RemoveTableRequest request;
  request.set_cluster_id(map_.cluster_id);
  found->front().table->FillRef(*request.mutable_table());
  v1::RemoveTableResponse reply;
  return About(name,
               channels_.Call(kCoordinatorShard, wire::kRemoveTable, request, reply, context));
}

absl::StatusOr<FoundTable> Cluster::Adopt(const v1::CatalogEntry& entry) {
  RB_ASSIGN_OR_RETURN(const TableSpec spec, wire::FromProto(entry.spec()));
  const absl::MutexLock lock(&mutex_);
  std::shared_ptr<RemoteTable> table = tables_[entry.generation()].lock();
  if (table == nullptr) {
    table = std::make_shared<RemoteTable>(spec, entry.id(), entry.generation(), map_.owners.size());
    tables_[entry.generation()] = table;
  } else {
    table->SetLive(spec);
  }
  if (tables_.size() > 2 * size_t{wire::kMaxTables}) {
    absl::erase_if(tables_, [](const auto& pair) { return pair.second.expired(); });
  }
  return FoundTable{std::move(table), {spec, entry.id(), entry.generation()}};
}

absl::Status Cluster::Count(std::span<FoundTable> tables, const net::CallContext& context) const {
  if (tables.empty()) return absl::OkStatus();
  v1::CountRowsRequest request;
  request.set_cluster_id(map_.cluster_id);
  for (const FoundTable& found : tables) request.add_generations(found.info.generation);
  const auto add = [&](size_t, const grpc::ByteBuffer& bytes) {
    v1::CountRowsResponse reply;
    RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
    if (reply.tables_size() != tables.size()) return MalformedReply();
    for (int i = 0; i < reply.tables_size(); ++i) {
      tables[i].info.rows_stored += reply.tables(i).rows_stored();
      tables[i].info.step = std::max(tables[i].info.step, reply.tables(i).step());
      tables[i].table->ObserveStep(tables[i].info.step);
    }
    return absl::OkStatus();
  };
  net::ShardBroadcast exchange(channels_, net::AllShards(channels_), request, add);
  return channels_.Run(wire::kCountRows, exchange, context);
}

absl::Status Cluster::Scan(const RemoteTable& table,
                           const std::function<absl::Status(const RowBatch&)>& visit,
                           const net::CallContext& context) const {
  Keys list;
  Keys* const keys = table.spec().keys == KeyType::kString ? &list : nullptr;
  return ScanPages(
      wire::kScanShard, table, sizeof(int64_t) + sizeof(float) * table.dim(),
      [&](std::span<const int64_t> ids, const Buffer& page) {
        return visit({ids, page.As<const float>().subspan(2 * ids.size()), keys});
      },
      context, keys);
}

absl::Status Cluster::ScanPages(const char* method, const RemoteTable& table, size_t row_bytes,
                                const PageVisitor& visit, const net::CallContext& context,
                                Keys* keys) const {
  v1::ScanShardRequest request;
  request.set_cluster_id(map_.cluster_id);
  table.FillRef(*request.mutable_table());
  while (request.shard() < map_.owners.size()) {
    Buffer page;
    net::Broadcast exchange(
        {static_cast<int>(request.shard())}, request, [&](size_t, const grpc::ByteBuffer& bytes) {
          wire::PayloadReader reader;
          v1::ScanShardResponse reply;
          RB_RETURN_IF_ERROR(reader.Open(bytes, reply));
          page = reader.ReadAll();
          if (page.size() % row_bytes != 0) return MalformedReply();
          if (keys == nullptr) return absl::OkStatus();
          RB_ASSIGN_OR_RETURN(const auto names,
                              wire::KeysIn(reply.keys(), page.size() / row_bytes));
          keys->clear();
          for (const std::string_view name : names) keys->Add(name);
          return absl::OkStatus();
        });
    RB_RETURN_IF_ERROR(About(table.spec().name, channels_.Run(method, exchange, context)));
    const size_t count = page.size() / row_bytes;
    if (count == 0) {
      request.set_shard(request.shard() + 1);
      request.clear_after_id();
      continue;
    }
    const std::span<const int64_t> ids = page.As<const int64_t>().first(count);
    RB_RETURN_IF_ERROR(visit(ids, page));
    if (context.interrupted && context.interrupted()) return absl::CancelledError("interrupted");
    request.set_after_id(ids.back());
  }
  return absl::OkStatus();
}

}  // namespace rowbank::client
