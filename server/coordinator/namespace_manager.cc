#include "server/coordinator/namespace_manager.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "server/coordinator/audit.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kUsageInterval = absl::Milliseconds(250);
constexpr absl::Duration kUsageTimeout = absl::Seconds(10);
constexpr size_t kMaxQuotas = 1024;

std::string QuotaText(const v1::Quota& quota) {
  return absl::StrFormat("bytes %s, tables %s, snapshots %s",
                         quota.has_bytes() ? FormatBytes(quota.bytes()) : "unlimited",
                         quota.has_tables() ? std::to_string(quota.tables()) : "unlimited",
                         quota.has_snapshots() ? std::to_string(quota.snapshots()) : "unlimited");
}

}  // namespace

NamespaceManager::NamespaceManager(CatalogCommitter& committer, const LocalShards& shards)
    : committer_(committer), shards_(shards) {
  updater_.Start(kUsageInterval, [this] {
    // While a server is away this fails, and the shards keep what they were last told.
    UpdateFull({kUsageTimeout, [this] { return updater_.stopping(); }}).IgnoreError();
  });
}

absl::StatusOr<std::map<std::string, Usage>> NamespaceManager::Measure(
    const std::set<std::string>& namespaces, const net::CallContext& context) {
  mutex_.Lock();
  v1::ShareUsageRequest request = report_;
  mutex_.Unlock();
  request.set_cluster_id(committer_.cluster_id());
  request.mutable_counted()->Add(namespaces.begin(), namespaces.end());
  const ShardFanOut peers = committer_.FanOut();
  RB_ASSIGN_OR_RETURN(v1::ShareUsageResponse total, shards_.ShareUsage(peers.Here(request)));
  auto& rows = *total.mutable_rows_stored();
  const auto add = [&](size_t, const grpc::ByteBuffer& bytes) {
    v1::ShareUsageResponse reply;
    RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
    for (const auto& counted : reply.rows_stored()) rows[counted.first] += counted.second;
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(peers.Call(wire::kShareUsage, request, add, kUsageTimeout, context));
  std::map<std::string, Usage> usages;
  for (const auto& table : committer_.catalog().TablesIn(namespaces)) {
    usages[table->ns].Add(UsageKey::Of(*table), StoredBytes(table->spec, rows[table->generation]));
  }
  return usages;
}

absl::Status NamespaceManager::UpdateFull(const net::CallContext& context) {
  const absl::MutexLock one_at_a_time(&update_mutex_);
  v1::ShareUsageRequest report;
  report.set_catalog_version(committer_.catalog().last_change().version());
  std::map<std::string, v1::Quota> quotas = committer_.catalog().Quotas();
  std::set<std::string> limited;
  for (const auto& [ns, quota] : quotas) {
    if (quota.has_bytes()) limited.insert(ns);
  }
  if (limited.empty()) return absl::OkStatus();
  RB_ASSIGN_OR_RETURN(auto usages, Measure(limited, context));
  for (const std::string& ns : limited) {
    if (usages[ns].total() >= quotas[ns].bytes()) report.add_full(ns);
  }
  {
    const absl::MutexLock lock(&mutex_);
    if (report.SerializeAsString() == report_.SerializeAsString()) return absl::OkStatus();
    report_ = std::move(report);
  }
  return Measure({}, context).status();
}

absl::StatusOr<v1::ListNamespacesResponse> NamespaceManager::Find(
    const v1::FindNamespacesRequest& request, const net::CallContext& context) {
  RB_RETURN_IF_ERROR(
      committer_.Transact(context, [](v1::CatalogChange&) { return absl::OkStatus(); }));
  const Catalog& catalog = committer_.catalog();
  std::map<std::string, v1::NamespaceInfo> infos;
  for (const auto& [ns, quota] : catalog.Quotas()) *infos[ns].mutable_quota() = quota;
  for (const auto& table : catalog.All())
    infos[table->ns].set_tables(infos[table->ns].tables() + 1);
  for (const v1::SnapshotEntry& entry : catalog.Snapshots()) {
    v1::NamespaceInfo& info = infos[entry.namespace_()];
    if (!entry.info().temporary()) info.set_snapshots(info.snapshots() + 1);
  }
  std::set<std::string> listed;
  for (const auto& [ns, info] : infos) listed.insert(ns);
  if (!request.all()) listed = {request.namespace_()};
  RB_ASSIGN_OR_RETURN(auto usages, Measure(listed, context));

  std::map<std::string, v1::NamespaceInfo> by_name;
  for (const std::string& ns : listed) {
    v1::NamespaceInfo& info = by_name[NamespaceName(ns)] = infos[ns];
    info.set_name(NamespaceName(ns));
    info.set_bytes(usages[ns].total_without_staged());
  }
  v1::ListNamespacesResponse reply;
  for (const auto& [name, info] : by_name) *reply.add_namespaces() = info;
  return reply;
}

absl::StatusOr<v1::NamespaceInfo> NamespaceManager::ChangeQuota(
    const v1::ChangeQuotaRequest& request, const net::CallContext& context) {
  const std::string& ns = request.namespace_();
  v1::Quota quota = request.quota();
  quota.DiscardUnknownFields();
  if (std::min({quota.bytes(), quota.tables(), quota.snapshots()}) < 0) {
    return absl::InvalidArgumentError("a quota cannot be negative");
  }
  RB_RETURN_IF_ERROR(committer_.Transact(context, [&](v1::CatalogChange& change) {
    const std::map<std::string, v1::Quota> quotas = committer_.catalog().Quotas();
    if (quotas.size() >= kMaxQuotas && !quotas.contains(ns)) {
      return wire::TooLargeError(
          absl::StrFormat("at most %d namespaces can have a quota", kMaxQuotas));
    }
    change.mutable_quota()->set_namespace_(ns);
    *change.mutable_quota()->mutable_quota() = quota;
    return absl::OkStatus();
  }));
  Audit(ns, context.caller, "set the quota to " + QuotaText(quota));
  RB_RETURN_IF_ERROR(UpdateFull(context));
  v1::FindNamespacesRequest one;
  one.set_namespace_(ns);
  RB_ASSIGN_OR_RETURN(const v1::ListNamespacesResponse found, Find(one, context));
  return found.namespaces(0);
}

absl::Status NamespaceManager::CheckRoomFor(const std::string& ns, const TableSpec& spec,
                                            const UsageKey& key, const net::CallContext& context) {
  const v1::Quota quota = committer_.catalog().QuotaOf(ns);
  if (quota.has_tables()) {
    Usage tables;
    std::set<std::string> names;
    for (const auto& table : committer_.catalog().TablesIn({ns})) {
      if (names.insert(table->name()).second) tables.Add(UsageKey::Of(*table).Published(), 1);
    }
    const bool adds = !names.contains(spec.name) && tables.Uncounted(key.Published()) == 0;
    if (adds && tables.total() >= quota.tables()) {
      return wire::TooLargeError(absl::StrFormat(
          "namespace %s has reached its quota of tables, which is %d. Drop one, or have the quota "
          "raised",
          Quoted(NamespaceName(ns)), quota.tables()));
    }
  }
  // A dense table starts empty, and the shards count its rows as they come.
  if (!quota.has_bytes() || !spec.pattern) return absl::OkStatus();
  RB_ASSIGN_OR_RETURN(auto usages, Measure({ns}, context));
  const int64_t growth = StoredBytes(spec, 0) - usages[ns].Uncounted(key);
  if (growth <= std::max<int64_t>(quota.bytes() - usages[ns].total(), 0)) return absl::OkStatus();
  return wire::TooLargeError(absl::StrFormat(
      "it needs %s more, and namespace %s already has %s of its quota of %s of stored bytes",
      FormatBytes(growth), Quoted(NamespaceName(ns)), FormatBytes(usages[ns].total()),
      FormatBytes(quota.bytes())));
}

}  // namespace rowbank::server
