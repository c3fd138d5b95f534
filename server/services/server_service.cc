// The methods of server.proto.
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <system_error>

#include "absl/strings/str_format.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"
#include "core/trouble.h"
#include "proto/frame.h"
#include "proto/rpcs.h"
#include "server/catalog/quota.h"
#include "server/services/routes.h"
#include "storage/block_cache.h"

namespace rowbank::server {
namespace {

void ReportLaunch(const Launch& launch, v1::ServerStatus& out) {
  out.set_version(ROWBANK_VERSION);
  out.set_start_time(absl::ToDoubleSeconds(launch.time - absl::UnixEpoch()));
  out.set_uptime_seconds(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - launch.steady_time).count());
}

void ReportProcess(const Launch& launch, v1::ServerStatus& out) {
  out.set_cpu_seconds(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  out.set_resident_bytes(resident_pages * sysconf(_SC_PAGESIZE));
  out.set_memory_budget(launch.memory_budget);
}

void ReportTraffic(const Traffic& traffic, v1::ServerStatus& out) {
  constexpr std::string_view kPackage = "/rowbank.v1.";
  out.set_requests(traffic.requests);
  out.set_bytes_received(traffic.bytes_received);
  out.set_bytes_sent(traffic.bytes_sent);
  for (const auto& [path, calls] : traffic.methods) {
    v1::MethodStatus method;
    for (size_t code = 0; code < calls.by_code.size(); ++code) {
      if (const uint64_t count = calls.by_code[code]; count > 0) {
        (*method.mutable_calls())[StatusCodeToString(static_cast<absl::StatusCode>(code))] = count;
      }
    }
    if (method.calls().empty()) continue;
    method.set_name(path.substr(kPackage.size()));
    calls.seconds.CopyTo(*method.mutable_seconds());
    *out.add_methods() = std::move(method);
  }
}

void ReportStore(storage::Store& store, v1::ShardStatus& out) {
  const storage::StoreStatus status = store.status();
  out.set_checkpoints(status.checkpoints);
  out.set_checkpointing(status.checkpointing);
  out.set_checkpoint_seconds(absl::ToDoubleSeconds(status.checkpoint_time));
  out.set_compacting(status.compacting);
  out.set_compactions(status.compactions);
  out.set_compaction_seconds(absl::ToDoubleSeconds(status.compaction_time));
  out.set_compaction_bytes_written(status.compaction_bytes_written);
  out.set_log_bytes(status.log_bytes);
  out.set_log_capacity(status.log_capacity);
  out.set_log_bytes_written(status.logged_bytes);
  out.set_log_failed(!store.failure().ok());
  out.set_cache_bytes(status.cache_bytes);
  out.set_cache_capacity(store.cache_capacity());
  out.set_cache_hits(status.cache_hits);
  out.set_cache_misses(status.cache_misses);
  out.set_cache_evictions(status.cache_evictions);
  out.set_database_bytes(status.database_bytes);
}

void ReportTable(const ShardList& shards, const ShardTable& table, v1::TableStatus& out) {
  out.set_name(table.name());
  out.set_namespace_(NamespaceName(table.ns));
  out.set_generation(table.generation);
  out.set_dim(table.spec.dim);
  for (const std::shared_ptr<Shard>& shard : shards) {
    if (const std::shared_ptr<ShardTable> part = shard->catalog().Find(table.generation)) {
      out.set_rows_stored(out.rows_stored() + part->rows_stored);
      out.set_bytes(out.bytes() + StoredBytes(part->spec, part->rows_stored, shard->shard_count()));
      out.set_step(std::max(out.step(), part->step.load()));
    }
  }
}

void ReportNamespaces(Services& services, const Caller& caller, v1::ServerStatus& reply) {
  const ShardList served = services.shards.AllServed();
  if (served.empty()) return;
  const Catalog& catalog = served.front()->catalog();
  WritersByTable writers =
      services.coordinator.Writers(caller.chose_namespace ? &caller.ns : nullptr);
  for (const std::shared_ptr<ShardTable>& table : catalog.All()) {
    if (!caller.Sees(table->ns)) continue;
    v1::TableStatus& out = *reply.add_tables();
    ReportTable(served, *table, out);
    services.shard_service.meters().Report(out);
    for (std::string& writer : writers[table->generation]) out.add_writers(std::move(writer));
  }
  for (const auto& [ns, quota] : catalog.Quotas()) {
    if (caller.Sees(ns)) (*reply.mutable_quotas())[NamespaceName(ns)] = quota;
  }
}

// Adds what all namespaces have a part in.
void ReportShared(Services& services, v1::ServerStatus& reply) {
  LocalShards& shards = services.shards;
  ReportProcess(services.launch, reply);
  ReportTraffic(services.traffic, reply);
  reply.set_shared_memory_bytes(services.shared_regions.bytes());
  for (const TroubleReport& trouble : CurrentTroubles()) {
    v1::TroubleStatus& out = *reply.add_troubles();
    out.set_kind(std::string(kTroubleNames[static_cast<size_t>(trouble.kind)]));
    out.set_cause(Printable(trouble.cause));
  }
  reply.set_refused_parts(services.shard_service.meters().refused_parts());
  for (int index = 0; index < shards.count(); ++index) {
    const std::shared_ptr<storage::Store> store = shards.StoreOf(index);
    if (store == nullptr) continue;
    v1::ShardStatus& out = *reply.add_shards();
    out.set_index(index);
    out.set_primary(shards.Served(index) != nullptr);
    ReportStore(*store, out);
  }

  reply.set_block_cache_bytes(shards.environment().block_cache()->GetUsage());
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(shards.directory().path(), error);
  if (!error) reply.set_disk_free_bytes(disk.available);
}

}  // namespace

v1::ServerStatus GetStatus(Services& services, const Caller& caller) {
  v1::ServerStatus reply;
  ReportLaunch(services.launch, reply);
  reply.set_cluster_id(absl::StrFormat("%016x", services.membership.cluster_id()));
  services.membership.ReportReplication(reply);
  reply.set_not_ready(std::string(services.membership.CheckReady().message()));
  ReportNamespaces(services, caller, reply);
  if (caller.confined) {
    reply.set_confined_to(NamespaceName(caller.ns));
  } else {
    ReportShared(services, reply);
  }
  return reply;
}

void AddServerMethods(Routes& routes) {
  routes.Add(wire::kGetStatus, routes.lanes().small_plain, Role::kRead,
             [](Services& services, const auto&, Call& call) {
               return GetStatus(services, call.caller());
             });
  routes.Add(wire::kCheckpoint, routes.lanes().scan, Role::kAdmin,
             [](Services& services, Call&) -> absl::StatusOr<grpc::ByteBuffer> {
               RB_RETURN_IF_ERROR(services.shards.Checkpoint());
               return wire::Encode(v1::CheckpointResponse());
             });
}

}  // namespace rowbank::server
