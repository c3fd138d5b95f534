#include "server/replication/incoming_files.h"

#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "core/text.h"
#include "rocksdb/file_system.h"
#include "server/catalog/snapshot_files.h"
#include "server/node/manifest.h"
#include "storage/database.h"
#include "storage/files.h"
#include "storage/store.h"
#include "storage/verifier.h"

namespace rowbank::server {
namespace {

using storage::ToStatus;

std::string ParentOf(const std::string& path) { return std::filesystem::path(path).parent_path(); }

absl::Status Rename(rocksdb::FileSystem& fs, const std::string& from, const std::string& to) {
  RB_RETURN_IF_ERROR(ToStatus(fs.RenameFile(from, to, {}, nullptr)));
  RB_RETURN_IF_ERROR(storage::SyncDirectory(fs, ParentOf(to)));
  return storage::SyncDirectory(fs, ParentOf(ParentOf(to)));
}

}  // namespace

void RemoveTree(const std::string& path) {
  std::error_code ignored;  // Whoever makes it again will fail, and say why.
  std::filesystem::remove_all(path, ignored);
}

std::string IncomingFiles::PathOf(uint64_t file) const {
  return absl::StrFormat("%s/%d", directory_, file);
}

absl::Status IncomingFiles::MakeDirectory(const std::string& path) {
  return ToStatus(environment_.fs().CreateDirIfMissing(path, {}, nullptr));
}

absl::Status IncomingFiles::Receive(const v1::StageRequest& request, std::string_view bytes) {
  RB_RETURN_IF_ERROR(environment_.reserve().CheckRoom());
  RB_RETURN_IF_ERROR(MakeDirectory(directory_));
  std::unique_ptr<rocksdb::FSWritableFile> file;
  rocksdb::FileSystem& fs = environment_.fs();
  const std::string path = PathOf(request.file());
  RB_RETURN_IF_ERROR(ToStatus(fs.ReopenWritableFile(path, {}, &file, nullptr)));
  uint64_t size = 0;
  RB_RETURN_IF_ERROR(ToStatus(fs.GetFileSize(path, {}, &size, nullptr)));
  if (request.offset() > size) return absl::DataLossError("a piece of a file is missing");
  if (request.offset() == size) {
    RB_RETURN_IF_ERROR(ToStatus(file->Append({bytes.data(), bytes.size()}, {}, nullptr)));
  }
  return ToStatus(file->Close({}, nullptr));
}

absl::Status IncomingFiles::Assemble(const v1::InstallRequest& request, const std::string& path,
                                     uint64_t identity) {
  rocksdb::FileSystem& fs = environment_.fs();
  RB_RETURN_IF_ERROR(MakeDirectory(path));
  // Unchecked, the primary's damage would spread, and a sound replica be deleted for this one.
  const auto blame_primary = [&](const absl::Status& checked) {
    if (!absl::IsDataLoss(checked)) return checked;
    return Prefixed(
        request.snapshot() == 0
            ? "the primary's database is damaged"
            : absl::StrFormat("the primary's snapshot %016x is damaged", request.snapshot()),
        checked);
  };
  for (const v1::InstallRequest::File& listed : request.files()) {
    if (!IsDatabaseFile(listed.name())) {
      return absl::InvalidArgumentError(Quoted(listed.name()) + " is no file of a database");
    }
    const std::string staged = PathOf(listed.file());
    uint64_t size = 0;
    if (!fs.GetFileSize(staged, {}, &size, nullptr).ok() || size != listed.bytes()) {
      return absl::DataLossError(listed.name() + " has not been received whole");
    }
    if (listed.name().ends_with(".sst") && !sound_.contains(listed.file())) {
      RB_RETURN_IF_ERROR(
          blame_primary(Prefixed(listed.name(), storage::CheckTableFile(environment_, staged))));
      sound_.insert(listed.file());
    }
    std::unique_ptr<rocksdb::FSRandomRWFile> file;
    RB_RETURN_IF_ERROR(ToStatus(fs.NewRandomRWFile(staged, {}, &file, nullptr)));
    RB_RETURN_IF_ERROR(ToStatus(file->Sync({}, nullptr)));
    RB_RETURN_IF_ERROR(
        ToStatus(fs.LinkFile(staged, std::filesystem::path(path) / listed.name(), {}, nullptr)));
  }
  RB_RETURN_IF_ERROR(
      blame_primary(storage::Database::OpenLinked(environment_, path, identity).status()));
  return storage::SyncDirectory(fs, path);
}

absl::Status IncomingFiles::InstallSnapshot(const v1::InstallRequest& request,
                                            const std::string& store, uint64_t identity) {
  const std::string path = SnapshotPath(store, request.snapshot());
  if (environment_.fs().FileExists(path, {}, nullptr).ok()) return absl::OkStatus();
  const std::string made = directory_ + "/snapshot";
  RemoveTree(made);
  RB_RETURN_IF_ERROR(Assemble(request, made, identity));
  RB_RETURN_IF_ERROR(MakeDirectory(ParentOf(path)));
  return Rename(environment_.fs(), made, path);
}

absl::Status IncomingFiles::InstallStore(const v1::InstallRequest& request,
                                         const std::string& store, uint64_t identity) {
  rocksdb::FileSystem& fs = environment_.fs();
  const std::string made = directory_ + "/store";
  RemoveTree(made);
  RB_RETURN_IF_ERROR(MakeDirectory(made));
  RB_RETURN_IF_ERROR(Assemble(request, storage::Store::DatabasePath(made), identity));
  RB_RETURN_IF_ERROR(
      storage::RedoLog::Create(fs, storage::Store::LogPath(made), identity).status());
  RB_RETURN_IF_ERROR(Discard(store));
  KillPoint("replication.replacing");
  RB_RETURN_IF_ERROR(ToStatus(fs.RenameFile(made, store, {}, nullptr)));
  return storage::SyncDirectory(fs, ParentOf(store));
}

absl::Status IncomingFiles::Discard(const std::string& store) {
  rocksdb::FileSystem& fs = environment_.fs();
  if (fs.FileExists(store, {}, nullptr).IsNotFound()) return absl::OkStatus();
  const std::string old = directory_ + "/old";
  RB_RETURN_IF_ERROR(MakeDirectory(directory_));
  RemoveTree(old);
  RB_RETURN_IF_ERROR(Rename(fs, store, old));
  RemoveTree(old);
  return absl::OkStatus();
}

void IncomingFiles::Clear() {
  sound_.clear();
  RemoveTree(directory_);
}

}  // namespace rowbank::server
