#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/engine/infos.h"
#include "client/ops/backup.h"
#include "client/ops/backup_directory.h"
#include "client/ops/backup_format.h"
#include "client/ops/namespaces.h"
#include "client/ops/progress_counter.h"
#include "client/ops/restoration.h"
#include "client/ops/snapshots.h"
#include "client/ops/temporary_snapshot.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/snapshot_protocol.h"

namespace rowbank::client {
namespace {

absl::StatusOr<v1::BackupManifest> WriteTables(const Cluster& cluster, BackupDirectory& destination,
                                               const Snapshot& snapshot,
                                               const BackupOptions& options,
                                               const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const std::vector<size_t> named,
                      ChooseTables(snapshot.tables, options.tables,
                                   options.snapshot ? snapshot.Describe() : "the cluster"));
  const std::set<size_t> chosen(named.begin(), named.end());
  int64_t total = 0;
  for (const size_t index : chosen) total += snapshot.tables[index].rows_stored;
  ProgressCounter done(options.progress, total);

  v1::BackupManifest manifest;
  *manifest.mutable_snapshot() = snapshot.info;
  manifest.set_namespace_(cluster.channels().namespace_name());
  for (const size_t index : chosen) {
    const TableInfo& table = snapshot.tables[index];
    v1::BackupManifest::Table& listed = *manifest.add_tables();
    *listed.mutable_info() = ToProto(table);
    const int number = manifest.tables_size() - 1;
    RB_RETURN_IF_ERROR(destination.Announce(TableFileName(number)));
    RB_ASSIGN_OR_RETURN(BlockWriter writer,
                        BlockWriter::Create(destination.path(), manifest, number));
    int64_t rows = 0;
    const auto append = [&](const v1::PageResponse& page) {
      rows += page.rows();
      done.Add(page.rows());
      return writer.Append(page.payload());
    };
    v1::PageRequest request;
    *request.mutable_source() = snapshot.SourceOf(table);
    RB_RETURN_IF_ERROR(WalkPages(cluster, wire::kReadValues, request, append, context));
    if (rows != table.rows_stored) {
      return absl::DataLossError(absl::StrFormat("%s should have %d rows of table %s, but gave %d",
                                                 snapshot.Describe(), table.rows_stored,
                                                 Quoted(table.spec.name), rows));
    }
    RB_RETURN_IF_ERROR(writer.Finish(listed));
  }
  return manifest;
}

absl::StatusOr<BackupInfo> WriteOwnNamespace(const Cluster& cluster, const std::string& directory,
                                             const BackupOptions& options,
                                             const net::CallContext& context) {
  BackupDirectory destination(directory);
  RB_RETURN_IF_ERROR(destination.Claim());
  std::unique_ptr<TemporarySnapshot> own;
  if (!options.snapshot) {
    RB_ASSIGN_OR_RETURN(own, TemporarySnapshot::Take(cluster, "backup", options.tables, context));
  }
  const std::string name = options.snapshot ? *options.snapshot : own->name();
  RB_ASSIGN_OR_RETURN(const Snapshot snapshot, OpenSnapshot(cluster, name, context));
  RB_ASSIGN_OR_RETURN(const v1::BackupManifest manifest,
                      WriteTables(cluster, destination, snapshot, options, context));
  RB_RETURN_IF_ERROR(destination.Finish(manifest));
  return DescribeBackup(directory);
}

}  // namespace

absl::StatusOr<BackupInfo> WriteBackup(const Cluster& cluster, const std::string& directory,
                                       const BackupOptions& options,
                                       const net::CallContext& context) {
  if (!options.all_namespaces) return WriteOwnNamespace(cluster, directory, options, context);
  if (options.snapshot || !options.tables.empty()) {
    return absl::InvalidArgumentError("a backup of all namespaces can name no snapshot or table");
  }
  RB_ASSIGN_OR_RETURN(const v1::ListNamespacesResponse all, ListNamespaces(cluster, context));
  const auto is_own = [&](const auto& info) { return info.name() == cluster.namespace_name(); };
  if (std::ranges::all_of(all.namespaces(), is_own)) {
    return WriteOwnNamespace(cluster, directory, options, context);
  }
  BackupDirectory destination(directory);
  RB_RETURN_IF_ERROR(destination.Claim());
  v1::BackupManifest manifest;
  for (const v1::NamespaceInfo& info : all.namespaces()) {
    RB_ASSIGN_OR_RETURN(const std::string ns, ParseNamespace(info.name()));
    RB_RETURN_IF_ERROR(destination.Announce(kNamespacePrefix + info.name()));
    const absl::StatusOr<BackupInfo> written = WriteOwnNamespace(
        *cluster.InNamespace(ns), NamespaceDirectory(directory, info.name()), options, context);
    RB_RETURN_IF_ERROR(Prefixed("namespace " + Quoted(info.name()), written.status()));
    v1::BackupManifest::Namespace& listed = *manifest.add_namespaces();
    listed.set_name(info.name());
    *listed.mutable_quota() = info.quota();
    listed.set_snapshot_id(written->snapshot.id);
  }
  RB_RETURN_IF_ERROR(destination.Finish(manifest));
  return DescribeBackup(directory);
}

}  // namespace rowbank::client
