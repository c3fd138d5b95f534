#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/engine/infos.h"
#include "client/engine/pager.h"
#include "client/ops/backup.h"
#include "client/ops/backup_format.h"
#include "client/ops/progress_counter.h"
#include "client/ops/restoration.h"
#include "core/ids.h"
#include "core/text.h"
#include "proto/snapshot_protocol.h"

namespace rowbank {
namespace client {
namespace {

// Of a manifest that has been read, and so checked.
BackupInfo InfoOf(const v1::BackupManifest& manifest) {
  BackupInfo info = {FromProto(manifest.snapshot()), {}};
  info.namespace_name = NamespaceName(manifest.namespace_());
  for (const v1::BackupManifest::Table& table : manifest.tables()) {
    info.tables.push_back(*FromProto(table.info()));
    info.bytes += table.file_bytes();
  }
  return info;
}

int64_t RowsOf(const std::vector<wire::Value>& values) {
  return std::ranges::count_if(values, &wire::ValueKey::begins_row, &wire::Value::key);
}

// Sends the values of each block to the shards that own them in this cluster.
absl::Status LoadTable(const Cluster& cluster, BlockReader& reader,
                       const Restoration::Target& target, int64_t saved_unix_ms,
                       ProgressCounter& done, const net::CallContext& context) {
  const int shards = cluster.shard_count();
  v1::LoadValuesRequest blank;
  blank.set_cluster_id(cluster.map().cluster_id);
  target.staged->FillRef(*blank.mutable_draft());
  blank.set_step(target.source.step);
  blank.set_saved_unix_ms(saved_unix_ms);
  for (bool more = true; more;) {
    std::vector<v1::LoadValuesRequest> requests;
    int64_t rows = 0;
    for (size_t block = 0; more && block < PagesAtOnce(cluster); ++block) {
      RB_ASSIGN_OR_RETURN(const std::vector<wire::Value> values, reader.Next());
      more = !values.empty();
      rows += RowsOf(values);
      std::map<int, std::string> pages;
      for (const wire::Value& value : values) {
        wire::AppendValue(value, pages[ShardOf(value.key.id, shards)]);
      }
      for (auto& [shard, page] : pages) {
        requests.push_back(blank);
        requests.back().set_shard(shard);
        requests.back().set_payload(std::move(page));
      }
    }
    const absl::Status sent = SendToShards(
        cluster, wire::kLoadValues, requests,
        [](size_t, v1::LoadValuesResponse&) { return absl::OkStatus(); }, context);
    if (absl::IsInvalidArgument(sent)) return reader.Damaged(std::string(sent.message()));
    RB_RETURN_IF_ERROR(sent);
    done.Add(rows);
  }
  return absl::OkStatus();
}

absl::Status LoadTables(const Cluster& cluster, const std::string& directory,
                        const v1::BackupManifest& manifest, const Restoration& restoration,
                        const ProgressCallback& progress, const net::CallContext& context) {
  const auto open = [&](const Restoration::Target& target) {
    return BlockReader::Open(directory, manifest, static_cast<int>(target.index));
  };
  // A file that is missing or cut short is better found now than after all the others.
  for (const auto& target : restoration.targets()) RB_RETURN_IF_ERROR(open(target).status());
  ProgressCounter done(progress, restoration.rows());
  for (const Restoration::Target& target : restoration.targets()) {
    RB_ASSIGN_OR_RETURN(BlockReader reader, open(target));
    RB_RETURN_IF_ERROR(
        LoadTable(cluster, reader, target, manifest.snapshot().created_unix_ms(), done, context));
    RB_RETURN_IF_ERROR(restoration.SetStep(target, context));
  }
  return absl::OkStatus();
}

absl::Status VerifyTable(const std::string& directory, const v1::BackupManifest& manifest,
                         int index, ProgressCounter& done) {
  RB_ASSIGN_OR_RETURN(BlockReader reader, BlockReader::Open(directory, manifest, index));
  for (int64_t rows = 0;;) {
    RB_ASSIGN_OR_RETURN(const std::vector<wire::Value> values, reader.Next());
    if (values.empty()) {
      const bool all = rows == manifest.tables(index).info().rows_stored();
      return all ? absl::OkStatus() : reader.Damaged("it has the wrong number of rows");
    }
    rows += RowsOf(values);
    done.Add(RowsOf(values));
  }
}

void VerifyTables(const std::string& directory, const absl::StatusOr<v1::BackupManifest>& manifest,
                  const ProgressCallback& progress, std::vector<absl::Status>& damage) {
  if (!manifest.ok()) return damage.push_back(manifest.status());
  int64_t rows = 0;
  for (const auto& table : manifest->tables()) rows += table.info().rows_stored();
  ProgressCounter done(progress, rows);
  for (int i = 0; i < manifest->tables_size(); ++i) {
    absl::Status status = VerifyTable(directory, *manifest, i, done);
    if (!status.ok()) damage.push_back(std::move(status));
  }
}

absl::StatusOr<std::vector<FoundTable>> RestoreTables(Cluster& cluster,
                                                      const std::string& directory,
                                                      const v1::BackupManifest& manifest,
                                                      const RestoreOptions& options,
                                                      const net::CallContext& context) {
  Restoration restoration(cluster, "the backup in " + Printable(directory));
  RB_RETURN_IF_ERROR(restoration.Begin(InfoOf(manifest).tables, options, context));
  RB_RETURN_IF_ERROR(
      Prefixed("nothing was restored",
               LoadTables(cluster, directory, manifest, restoration, options.progress, context)));
  return restoration.Publish(context);
}

}  // namespace

absl::StatusOr<std::vector<FoundTable>> RestoreBackup(Cluster& cluster,
                                                      const std::string& directory,
                                                      const RestoreOptions& options,
                                                      const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const v1::BackupManifest manifest, ReadManifest(directory));
  if (manifest.namespaces().empty())
    return RestoreTables(cluster, directory, manifest, options, context);
  for (const v1::BackupManifest::Namespace& listed : manifest.namespaces()) {
    if (listed.name() != cluster.namespace_name()) continue;
    RB_ASSIGN_OR_RETURN(const v1::BackupManifest own, ReadManifest(directory, listed));
    return RestoreTables(cluster, NamespaceDirectory(directory, listed.name()), own, options,
                         context);
  }
  return absl::NotFoundError(absl::StrFormat(
      "the backup has no namespace %s. To load another into this one, name its folder, such as %s",
      Quoted(cluster.namespace_name()),
      Printable(NamespaceDirectory(directory, manifest.namespaces(0).name()))));
}

}  // namespace client

absl::StatusOr<BackupInfo> DescribeBackup(const std::string& directory) {
  RB_ASSIGN_OR_RETURN(const v1::BackupManifest manifest, client::ReadManifest(directory));
  BackupInfo info = client::InfoOf(manifest);
  for (const v1::BackupManifest::Namespace& listed : manifest.namespaces()) {
    info.namespaces.push_back({listed.name(), client::FromProto(listed.quota()),
                               client::NamespaceDirectory(directory, listed.name())});
  }
  return info;
}

std::vector<absl::Status> VerifyBackup(const std::string& directory,
                                       const ProgressCallback& progress) {
  const absl::StatusOr<v1::BackupManifest> manifest = client::ReadManifest(directory);
  std::vector<absl::Status> damage;
  client::VerifyTables(directory, manifest, progress, damage);
  if (!manifest.ok()) return damage;
  for (const v1::BackupManifest::Namespace& listed : manifest->namespaces()) {
    client::VerifyTables(client::NamespaceDirectory(directory, listed.name()),
                         client::ReadManifest(directory, listed), progress, damage);
  }
  return damage;
}

}  // namespace rowbank
