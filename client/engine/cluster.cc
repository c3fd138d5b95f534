#include "client/engine/cluster.h"

#include <algorithm>
#include <utility>

#include "core/random.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "net/router.h"
#include "net/shard_broadcast.h"
#include "proto/convert.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

absl::Status MalformedReply() { return absl::InternalError("the reply does not fit the request"); }

absl::Status WithTableName(std::string_view name, const absl::Status& status) {
  const std::string quoted = Quoted(name);
  const bool named = std::string(status.message()).find(quoted) != std::string::npos;
  return named ? status : Prefixed("table " + quoted, status);
}

absl::StatusOr<std::unique_ptr<Cluster>> Cluster::Connect(std::string_view address,
                                                          const net::Dialer& dialer,
                                                          const net::CallContext& context,
                                                          Dtype wire_dtype,
                                                          const std::string& namespace_name) {
  RB_RETURN_IF_ERROR(net::CheckNotForked());
  RB_RETURN_IF_ERROR(Validate(wire_dtype));
  RB_RETURN_IF_ERROR(ParseHostPort(address).status());
  if (!namespace_name.empty()) RB_RETURN_IF_ERROR(ParseNamespace(namespace_name).status());
  const net::Channels entry =
      net::Channels({std::string(address)}, dialer).InNamespace(namespace_name);
  v1::ShardMap reply;
  RB_RETURN_IF_ERROR(entry.Call(0, wire::kGetShardMap, v1::GetShardMapRequest(), reply, context));
  if (!net::IsWellFormed(reply)) return Prefixed("server " + entry.address(0), MalformedReply());
  const std::string given = NamespaceName(reply.namespace_());
  if (!namespace_name.empty() && given != namespace_name) {
    return absl::FailedPreconditionError(
        "server " + entry.address(0) + " is of a release without namespaces: upgrade the cluster");
  }
  net::Channels channels =
      net::Channels(reply, entry).InNamespace(given == kDefaultNamespace ? "" : given);
  return std::unique_ptr<Cluster>(new Cluster(std::move(channels), wire_dtype));
}

std::unique_ptr<Cluster> Cluster::InNamespace(const std::string& name) const {
  std::unique_ptr<Cluster> other(new Cluster(channels_.InNamespace(name), wire_dtype_));
  other->keeps_patterns_ = keeps_patterns_;
  return other;
}

absl::StatusOr<FoundTable> Cluster::CreateTable(const TableSpec& spec, bool reset,
                                                const net::CallContext& context) {
  RB_RETURN_IF_ERROR(Validate(spec));
  v1::AddTableRequest request;
  request.set_id(RandomId());
  *request.mutable_spec() = wire::ToProto(spec);
  request.set_reset(reset);
  const auto reply = CallCoordinator(wire::kAddTable, request, context);
  RB_RETURN_IF_ERROR(WithTableName(spec.name, reply.status()));
  RB_ASSIGN_OR_RETURN(FoundTable found, Adopt(reply->table()));
  found.existed = reply->table().id() != request.id();
  if (found.existed) RB_RETURN_IF_ERROR(WithTableName(spec.name, Count({&found, 1}, context)));
  return found;
}

absl::StatusOr<std::vector<FoundTable>> Cluster::AskCatalog(std::span<const std::string> names,
                                                            const net::CallContext& context) {
  v1::FindTablesRequest request;
  for (const std::string& name : names) {
    // A name that no table can have may not even be text that the wire can carry.
    RB_RETURN_IF_ERROR(Validate({.name = name, .dim = 1}));
    request.add_names(name);
  }
  RB_ASSIGN_OR_RETURN(const auto reply, CallCoordinator(wire::kFindTables, request, context));
  if (!names.empty() && reply.tables_size() != names.size()) return MalformedReply();
  std::vector<FoundTable> found;
  for (const v1::CatalogEntry& entry : reply.tables()) {
    RB_ASSIGN_OR_RETURN(found.emplace_back(), Adopt(entry));
    if (const auto writers = reply.writers().find(entry.generation());
        writers != reply.writers().end()) {
      for (const std::string& one : writers->second.descriptions()) {
        found.back().info.writers.push_back(Printable(one));
      }
    }
  }
  return found;
}

absl::StatusOr<std::vector<FoundTable>> Cluster::FindTables(std::span<const std::string> names,
                                                            const net::CallContext& context) {
  absl::StatusOr<std::vector<FoundTable>> found = AskCatalog(names, context);
  const absl::Status status = found.ok() ? Count(*found, context) : found.status();
  if (status.ok()) return found;
  const bool of_one_table = absl::IsNotFound(status) || absl::IsInvalidArgument(status);
  return names.empty() || of_one_table ? status : WithTableName(names.front(), status);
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
  if (!found.ok()) return WithTableName(name, found.status());
  return DropTable(*found->front().table, context);
}

absl::Status Cluster::DropTable(const RemoteTable& table, const net::CallContext& context) const {
  v1::RemoveTableRequest request;
  table.FillRef(*request.mutable_table());
  return WithTableName(table.spec().name,
                       CallCoordinator(wire::kRemoveTable, request, context).status());
}

absl::StatusOr<FoundTable> Cluster::RenameTable(std::string_view name, std::string_view new_name,
                                                const net::CallContext& context) {
  RB_RETURN_IF_ERROR(Validate({.name = std::string(new_name), .dim = 1}));
  RB_ASSIGN_OR_RETURN(const FoundTable old, FindTable(name, context));
  v1::RenameEntryRequest request;
  old.table->FillRef(*request.mutable_table());
  request.set_new_name(std::string(new_name));
  const auto reply = CallCoordinator(wire::kRenameEntry, request, context);
  RB_RETURN_IF_ERROR(WithTableName(name, reply.status()));
  RB_ASSIGN_OR_RETURN(FoundTable renamed, Adopt(reply->table()));
  RB_RETURN_IF_ERROR(WithTableName(new_name, Count({&renamed, 1}, context)));
  return renamed;
}

absl::StatusOr<FoundTable> Cluster::Adopt(const v1::CatalogEntry& entry) {
  RB_ASSIGN_OR_RETURN(const TableSpec spec, wire::FromProto(entry.spec()));
  const absl::MutexLock lock(&mutex_);
  std::shared_ptr<RemoteTable> table = tables_[entry.generation()].lock();
  // Handles from before a rename keep the old name, under which the servers refuse them.
  if (table == nullptr || table->spec().name != spec.name) {
    table = std::make_shared<RemoteTable>(spec, entry.id(), entry.generation(), shard_count());
    tables_[entry.generation()] = table;
  } else {
    table->SetLive(spec);
  }
  if (tables_.size() > 2 * size_t{wire::kMaxTables}) {
    absl::erase_if(tables_, [](const auto& pair) { return pair.second.expired(); });
  }
  return FoundTable{std::move(table),
                    {.spec = spec,
                     .id = entry.id(),
                     .generation = entry.generation(),
                     .temporary = entry.temporary()}};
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
      tables[i].marked |= reply.tables(i).marked();
      tables[i].table->ObserveStep(tables[i].info.step);
    }
    return absl::OkStatus();
  };
  net::ShardBroadcast exchange(channels_, net::AllShards(channels_), request, add);
  return channels_.Run(wire::kCountRows, exchange, context);
}

}  // namespace rowbank::client
