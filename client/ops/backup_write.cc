#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/engine/infos.h"
#include "client/ops/backup.h"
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

namespace fs = std::filesystem;

absl::Status SyncDirectory(const std::string& path) {
  RB_ASSIGN_OR_RETURN(File directory, File::Open(path, O_RDONLY | O_DIRECTORY));
  return directory.Sync();
}

// Returns whether the name is that of a table's file or of a namespace's folder.
bool IsContent(const std::string& name) {
  return name.starts_with(kNamespacePrefix) ||
         (name.size() == TableFileName(0).size() && name.starts_with("table-") &&
          name.ends_with(".rows"));
}

// The directory of a backup that is being written. Unless it is finished, it is left as empty as it
// was found.
class BackupDirectory {
 public:
  explicit BackupDirectory(std::string path) : path_(std::move(path)) {}
  BackupDirectory(const BackupDirectory&) = delete;
  BackupDirectory& operator=(const BackupDirectory&) = delete;

  ~BackupDirectory() {
    if (!manifest_) return;
    RemoveContents();
    std::remove(manifest_->path().c_str());
    if (made_) std::remove(path_.c_str());
  }

  // Takes a new directory, an empty one, or one in which a backup was cut short.
  absl::Status Claim() {
    std::error_code error;
    std::error_code error_of_mode;  // Some file systems have no modes.
    made_ = fs::create_directories(path_, error);
    if (made_) fs::permissions(path_, fs::perms::owner_all, error_of_mode);
    errno = error.value();
    if (error) return FileError("make the directory", path_);
    const std::string unfinished = path_ + "/" + kUnfinishedName;
    const bool was_cut_short = fs::exists(unfinished, error);
    for (const std::string& name : Names()) {
      if (name == "lost+found" || name == kUnfinishedName) continue;
      if (was_cut_short && IsContent(name)) continue;
      return absl::AlreadyExistsError(Printable(path_) +
                                      " is not empty: a backup needs a new or an empty directory");
    }
    RB_ASSIGN_OR_RETURN(File manifest, File::Open(unfinished, O_WRONLY | O_CREAT | O_NOFOLLOW));
    if (!manifest.TryLock() || fs::exists(path_ + "/" + kManifestName, error)) {
      return absl::AlreadyExistsError("another backup is being written to " + Printable(path_));
    }
    manifest_.emplace(std::move(manifest));
    fs::resize_file(unfinished, 0, error);
    RemoveContents();
    return absl::OkStatus();
  }

  absl::Status Finish(const v1::BackupManifest& manifest) {
    RB_ASSIGN_OR_RETURN(const std::string text, FormatManifest(manifest));
    RB_RETURN_IF_ERROR(manifest_->Write(text));
    RB_RETURN_IF_ERROR(manifest_->Sync());
    RB_RETURN_IF_ERROR(SyncDirectory(path_));
    if (std::rename(manifest_->path().c_str(), (path_ + "/" + kManifestName).c_str()) != 0) {
      return FileError("rename", manifest_->path());
    }
    manifest_.reset();
    RB_RETURN_IF_ERROR(SyncDirectory(path_));
    return made_ ? SyncDirectory(path_ + "/..") : absl::OkStatus();
  }

 private:
  std::vector<std::string> Names() const {
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator it(path_, error), end; it != end; it.increment(error)) {
      names.push_back(it->path().filename());
    }
    return names;
  }

  void RemoveContents() const {
    std::error_code ignored;
    for (const std::string& name : Names()) {
      if (IsContent(name)) fs::remove_all(fs::path(path_) / name, ignored);
    }
  }

  const std::string path_;
  bool made_ = false;
  std::optional<File> manifest_;  // Locked, from Claim to Finish.
};

absl::StatusOr<v1::BackupManifest> WriteTables(const Cluster& cluster, const std::string& directory,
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
    RB_ASSIGN_OR_RETURN(BlockWriter writer,
                        BlockWriter::Create(directory, manifest, manifest.tables_size() - 1));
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
                      WriteTables(cluster, directory, snapshot, options, context));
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
