#include "server/node/data_directory.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/random.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "server/node/manifest.h"
#include "storage/file_identity.h"
#include "storage/files.h"
#include "storage/guarded_fs.h"

namespace rowbank::server {
namespace {

std::string DescribePlace(uint32_t index, uint32_t count) {
  return count == 1 ? "a lone server"
                    : absl::StrFormat("server %d of %d --peers", index + 1, count);
}

std::vector<std::filesystem::path> ShardDirectoriesIn(const std::string& path) {
  std::vector<std::filesystem::path> found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
    if (entry.path().filename().string().starts_with("shard-")) found.push_back(entry.path());
  }
  return found;
}

bool IsOwnEntry(const std::string& directory, const std::filesystem::path& entry) {
  const std::string name = entry.filename();
  return entry == ManifestPathIn(directory) || entry == LockPathIn(directory) ||
         name.starts_with("shard-") || name.starts_with("incoming-") ||
         name.starts_with("outgoing-");
}

// The directory itself may be a volume of root's, or shared like /tmp. It then stays as it is, and
// what the server keeps in it is closed all the same.
void MakePrivate(const std::string& directory) {
  namespace fs = std::filesystem;
  std::error_code error;
  const auto close = [](const fs::path& path) {
    std::error_code ignored;  // What belongs to another user cannot be changed.
    const fs::perms open = fs::perms::group_all | fs::perms::others_all;
    if ((fs::status(path, ignored).permissions() & open) == fs::perms::none) return;
    fs::permissions(path, open, fs::perm_options::remove, ignored);
  };
  if ((fs::status(directory, error).permissions() & fs::perms::sticky_bit) == fs::perms::none) {
    close(directory);
  }
  for (fs::recursive_directory_iterator it(directory, error), end; !error && it != end;
       it.increment(error)) {
    if (it.depth() == 0 && !IsOwnEntry(directory, it->path())) {
      it.disable_recursion_pending();
    } else if (it.depth() == 0 || !it->is_symlink(error)) {
      close(it->path());
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<DataDirectory>> DataDirectory::Open(
    std::shared_ptr<rocksdb::FileSystem> fs, const std::string& path, const Placement& placement,
    std::optional<int> shards) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  std::filesystem::path absolute;
  if (!error) absolute = std::filesystem::canonical(path, error);
  if (error) {
    return absl::FailedPreconditionError(
        absl::StrFormat("cannot use '%s' as the data directory: %s", path, error.message()));
  }
  std::unique_ptr<DataDirectory> directory(new DataDirectory(std::move(fs), absolute));
  RB_RETURN_IF_ERROR(directory->Lock());
  MakePrivate(directory->path());
  RB_RETURN_IF_ERROR(directory->ReadManifest(placement, shards));
  return directory;
}

DataDirectory::~DataDirectory() {
  if (lock_ != nullptr) fs_->UnlockFile(lock_, {}, nullptr).PermitUncheckedError();
}

absl::Status DataDirectory::Lock() {
  const rocksdb::Status locked = fs_->LockFile(LockPathIn(path_), {}, &lock_, nullptr);
  if (locked.ok()) {
    check_present_ = [lock = storage::FileIdentity(LockPathIn(path_)), path = path_] {
      if (!lock.IsGone()) return absl::OkStatus();
      return absl::FailedPreconditionError("the data directory " + path +
                                           " was removed or replaced while the server ran");
    };
    fs_ = storage::GuardedFileSystem(fs_, check_present_);
    return absl::OkStatus();
  }
  const std::string cause = locked.ToString();
  // RocksDB tells a lock that is held from a file that cannot be opened only by its words.
  const bool unopened = cause.find("while open") != std::string::npos;
  return absl::FailedPreconditionError(
      unopened ? absl::StrFormat("cannot write to the data directory %s: %s", path_, cause)
               : absl::StrFormat("the data directory %s is in use by another server", path_));
}

absl::Status DataDirectory::CheckPresent() const { return check_present_(); }

absl::Status DataDirectory::ReadManifest(const Placement& placement, std::optional<int> shards) {
  const absl::MutexLock lock(&mutex_);
  const absl::StatusOr<std::string> text = storage::ReadFile(*fs_, ManifestPathIn(path_));
  if (absl::IsNotFound(text.status())) {
    if (!ShardDirectoriesIn(path_).empty()) {
      return absl::DataLossError(ManifestPathIn(path_) +
                                 " is missing, though the directory has shards");
    }
  } else {
    RB_RETURN_IF_ERROR(text.status());
    RB_ASSIGN_OR_RETURN(manifest_, ParseManifest(ManifestPathIn(path_), *text));
  }
  const bool other_shards = shards && *shards != manifest_.identities_size();
  const bool other_place =
      manifest_.server_index() != placement.self || manifest_.server_count() != placement.size();
  // A server that has never met its peers has never served, so its flags may still be mended.
  const bool never_met = std::ranges::count(manifest_.identities(), uint64_t{0}) > 0;
  if (!text.ok() || manifest_.unfinished() || (never_met && (other_shards || other_place))) {
    RB_ASSIGN_OR_RETURN(manifest_, NewManifest(placement, shards.value_or(kDefaultShards)));
    return absl::OkStatus();
  }

  if (manifest_.has_membership() && !placement.on_etcd) {
    return absl::FailedPreconditionError(path_ +
                                         " belongs to a cluster on etcd: start it with --etcd");
  }
  if (other_place && placement.on_etcd) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s belongs to %s, and only a lone server can become a member of a cluster on etcd: take a "
        "backup, and restore it into the new cluster",
        path_, DescribePlace(manifest_.server_index(), manifest_.server_count())));
  }
  if (other_shards) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s belongs to a cluster of %d shards, not --shards %d: the number is fixed when a cluster "
        "first starts",
        path_, manifest_.identities_size(), *shards));
  }
  if (other_place) {
    return absl::FailedPreconditionError(
        absl::StrFormat("%s belongs to %s, but this is %s", path_,
                        DescribePlace(manifest_.server_index(), manifest_.server_count()),
                        DescribePlace(placement.self, placement.size())));
  }
  if (manifest_.format() == kManifestFormat) return absl::OkStatus();
  manifest_.set_format(kManifestFormat);
  return WriteManifest();
}

absl::StatusOr<stored::Manifest> DataDirectory::NewManifest(const Placement& placement,
                                                            int shards) {
  if (shards < placement.size() || shards > kMaxShards) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--shards must be from %d (one for each server) to %d, not %d",
                        placement.size(), kMaxShards, shards));
  }
  stored::Manifest manifest;
  manifest.set_format(kManifestFormat);
  manifest.set_server_index(placement.self);
  manifest.set_server_count(placement.size());
  manifest.set_unfinished(true);
  for (int shard = 0; shard < shards; ++shard) {
    manifest.add_identities(placement.OwnerOf(shard) == placement.self ? RandomId() : 0);
  }
  return manifest;
}

absl::Status DataDirectory::WriteManifest() {
  return storage::ReplaceFile(*fs_, ManifestPathIn(path_), PrintManifest(manifest_));
}

std::string DataDirectory::ShardPath(int shard) const { return ShardPathIn(path_, shard); }

std::vector<uint64_t> DataDirectory::identities() const {
  const absl::MutexLock lock(&mutex_);
  return {manifest_.identities().begin(), manifest_.identities().end()};
}

absl::Status DataDirectory::RecordIdentities(const std::vector<uint64_t>& identities) {
  const absl::MutexLock lock(&mutex_);
  manifest_.mutable_identities()->Assign(identities.begin(), identities.end());
  return WriteManifest();
}

std::optional<stored::Membership> DataDirectory::membership() const {
  const absl::MutexLock lock(&mutex_);
  return manifest_.has_membership() ? std::optional(manifest_.membership()) : std::nullopt;
}

absl::Status DataDirectory::RecordMembership(const stored::Membership& membership) {
  const absl::MutexLock lock(&mutex_);
  *manifest_.mutable_membership() = membership;
  return WriteManifest();
}

bool DataDirectory::has_shards() const { return !ShardDirectoriesIn(path_).empty(); }

bool DataDirectory::is_blank() const {
  const absl::MutexLock lock(&mutex_);
  return manifest_.unfinished();
}

absl::Status DataDirectory::BeginShards() {
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(WriteManifest());
  for (const std::filesystem::path& leftover : ShardDirectoriesIn(path_)) {
    std::error_code ignored;  // Making the shard will then fail, and say why.
    std::filesystem::remove_all(leftover, ignored);
  }
  return absl::OkStatus();
}

absl::Status DataDirectory::FinishShards() {
  const absl::MutexLock lock(&mutex_);
  // The directory itself may be new. Its parent need not be ours to read.
  storage::SyncDirectory(*fs_, std::filesystem::path(path_).parent_path()).IgnoreError();
  manifest_.set_unfinished(false);
  return WriteManifest();
}

}  // namespace rowbank::server
