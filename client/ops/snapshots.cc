#include "client/ops/snapshots.h"

#include <filesystem>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/engine/pager.h"
#include "client/ops/progress_counter.h"
#include "client/ops/restoration.h"
#include "core/identity.h"
#include "core/random.h"
#include "core/status.h"
#include "core/text.h"
#include "net/shard_broadcast.h"
#include "proto/convert.h"
#include "proto/snapshot_protocol.h"

namespace rowbank::client {
namespace {

v1::SnapshotRef RefOf(const v1::SnapshotInfo& info) {
  v1::SnapshotRef ref;
  ref.set_id(info.id());
  ref.set_name(info.name());
  return ref;
}

}  // namespace

std::string Snapshot::Describe() const { return "snapshot " + Quoted(info.name()); }

v1::TableSource Snapshot::SourceOf(const TableInfo& table) const {
  v1::TableSource source;
  *source.mutable_snapshot() = RefOf(info);
  RemoteTable(table.spec, table.id, table.generation, /*shards=*/1)
      .FillRef(*source.mutable_table());
  return source;
}

absl::StatusOr<TableInfo> Snapshot::Find(std::string_view table) const {
  const std::string names[] = {std::string(table)};
  RB_ASSIGN_OR_RETURN(const std::vector<size_t> chosen, ChooseTables(tables, names, Describe()));
  return tables[chosen.front()];
}

v1::AddSnapshotRequest SnapshotRequest(std::string_view name, const SnapshotOptions& options) {
  v1::AddSnapshotRequest request;
  request.set_name(std::string(name));
  request.set_replace(options.replace);
  request.mutable_tables()->Add(options.tables.begin(), options.tables.end());
  v1::SnapshotOrigin& origin = *request.mutable_origin();
  origin.set_purpose(static_cast<v1::SnapshotOrigin::Purpose>(options.purpose));
  origin.set_user(UserName());
  origin.set_host(HostName());
  std::error_code ignored;
  origin.set_path(options.path.empty() ? std::filesystem::current_path(ignored).string()
                                       : options.path);
  return request;
}

absl::StatusOr<v1::SnapshotInfo> CreateSnapshot(const Cluster& cluster,
                                                v1::AddSnapshotRequest request,
                                                const net::CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckSnapshotName(request.name()));
  for (const std::string& table : request.tables()) {
    RB_RETURN_IF_ERROR(Validate({.name = table, .dim = 1}));
  }
  request.set_request_id(RandomId());
  const auto reply = cluster.CallCoordinator(wire::kAddSnapshot, request, context);
  if (reply.ok()) return reply->snapshot();
  if (absl::IsAlreadyExists(reply.status())) return reply.status();
  return Prefixed("snapshot " + Quoted(request.name()), reply.status());
}

absl::StatusOr<v1::SnapshotInfo> CreateUndoSnapshot(const Cluster& cluster,
                                                    std::vector<std::string> tables,
                                                    const net::CallContext& context) {
  const std::string name = absl::StrFormat(
      "undo-%s-%08x", absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::UTCTimeZone()),
      static_cast<uint32_t>(RandomId()));
  const SnapshotOptions options = {.tables = std::move(tables), .purpose = SnapshotPurpose::kUndo};
  return CreateSnapshot(cluster, SnapshotRequest(name, options), context);
}

absl::StatusOr<std::vector<v1::SnapshotInfo>> ListSnapshots(const Cluster& cluster,
                                                            const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(
      const auto reply,
      cluster.CallCoordinator(wire::kFindSnapshots, v1::FindSnapshotsRequest(), context));
  return std::vector(reply.snapshots().begin(), reply.snapshots().end());
}

absl::StatusOr<v1::SnapshotInfo> FindSnapshot(const Cluster& cluster, std::string_view name,
                                              const net::CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckSnapshotName(name));
  v1::FindSnapshotsRequest request;
  request.set_name(std::string(name));
  RB_ASSIGN_OR_RETURN(const auto reply,
                      cluster.CallCoordinator(wire::kFindSnapshots, request, context));
  if (reply.snapshots_size() != 1) return MalformedReply();
  return reply.snapshots(0);
}

absl::StatusOr<Snapshot> OpenSnapshot(const Cluster& cluster, std::string_view name,
                                      const net::CallContext& context) {
  Snapshot snapshot;
  RB_ASSIGN_OR_RETURN(snapshot.info, FindSnapshot(cluster, name, context));
  v1::CountSnapshotRequest request;
  request.set_cluster_id(cluster.map().cluster_id);
  *request.mutable_snapshot() = RefOf(snapshot.info);
  v1::CountSnapshotResponse total;
  const auto add = [&](size_t, const grpc::ByteBuffer& bytes) {
    v1::CountSnapshotResponse reply;
    RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
    return wire::AddCounts(reply, total);
  };
  net::ShardBroadcast exchange(cluster.channels(), net::AllShards(cluster.channels()), request,
                               add);
  RB_RETURN_IF_ERROR(cluster.channels().Run(wire::kCountSnapshot, exchange, context));
  for (const auto& table : total.tables()) {
    TableInfo& info = snapshot.tables.emplace_back();
    RB_ASSIGN_OR_RETURN(info.spec, wire::FromProto(table.entry().spec()));
    info.id = table.entry().id();
    info.generation = table.entry().generation();
    info.rows_stored = table.counts().rows_stored();
    info.step = table.counts().step();
  }
  return snapshot;
}

absl::StatusOr<FoundTable> OpenSnapshotTable(const Cluster& cluster, std::string_view snapshot,
                                             std::string_view name,
                                             const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const Snapshot opened, OpenSnapshot(cluster, snapshot, context));
  RB_ASSIGN_OR_RETURN(TableInfo info, opened.Find(name));
  auto table =
      std::make_shared<RemoteTable>(info.spec, info.id, info.generation, cluster.shard_count(),
                                    RemoteTable::Origin{opened.info.id(), opened.info.name()});
  table->ObserveStep(info.step);
  info.id = table->id();
  return FoundTable{std::move(table), std::move(info)};
}

absl::Status DeleteSnapshot(const Cluster& cluster, std::string_view name,
                            const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const v1::SnapshotInfo info, FindSnapshot(cluster, name, context));
  v1::RemoveSnapshotRequest request;
  request.set_id(info.id());
  const auto reply = cluster.CallCoordinator(wire::kRemoveSnapshot, request, context);
  return Prefixed("snapshot " + Quoted(name), reply.status());
}

absl::Status WalkPages(const Cluster& cluster, wire::Rpc<v1::PageRequest, v1::PageResponse> method,
                       const v1::PageRequest& request,
                       absl::FunctionRef<absl::Status(const v1::PageResponse&)> take,
                       const net::CallContext& context) {
  const auto turn = [&](v1::PageRequest& next,
                        const v1::PageResponse& page) -> absl::StatusOr<bool> {
    RB_RETURN_IF_ERROR(take(page));
    *next.mutable_first() = page.next();
    return page.has_next();
  };
  return ShardPager(cluster, method, request).FetchAll(turn, context);
}

absl::StatusOr<std::vector<FoundTable>> RestoreSnapshot(Cluster& cluster, std::string_view name,
                                                        const RestoreOptions& options,
                                                        const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const Snapshot snapshot, OpenSnapshot(cluster, name, context));
  Restoration restoration(cluster, snapshot.Describe());
  RB_RETURN_IF_ERROR(restoration.Begin(snapshot.tables, options, context));
  ProgressCounter done(options.progress, restoration.rows());
  const auto count = [&](const v1::PageResponse& page) {
    done.Add(page.rows());
    return absl::OkStatus();
  };
  for (const Restoration::Target& target : restoration.targets()) {
    v1::PageRequest request;
    *request.mutable_source() = snapshot.SourceOf(target.source);
    target.staged->FillRef(*request.mutable_draft());
    request.set_step(target.source.step);
    RB_RETURN_IF_ERROR(Prefixed("nothing was restored",
                                WalkPages(cluster, wire::kCopyValues, request, count, context)));
  }
  return restoration.Publish(context);
}

}  // namespace rowbank::client
