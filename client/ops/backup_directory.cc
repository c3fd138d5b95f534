#include "client/ops/backup_directory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <set>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/ops/backup_format.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::client {
namespace {

namespace fs = std::filesystem;

absl::Status SyncDirectory(const std::string& path) {
  RB_ASSIGN_OR_RETURN(File directory, File::Open(path, O_RDONLY | O_DIRECTORY));
  return directory.Sync();
}

// Returns the names that a manifest lists, whether it is whole or has only been begun.
std::set<std::string> NamesListedIn(const fs::path& path) {
  absl::StatusOr<File> file = File::Open(path, O_RDONLY | O_NOFOLLOW);
  if (!file.ok() || file->size() > kMaxManifestBytes) return {};
  std::string text(file->size(), '\0');
  if (!file->Read(text.data(), text.size()).ok()) return {};
  const absl::StatusOr<v1::BackupManifest> manifest = ParseManifest(text);
  if (!manifest.ok()) return absl::StrSplit(text, '\n');
  std::set<std::string> names;
  for (int i = 0; i < manifest->tables_size(); ++i) names.insert(TableFileName(i));
  for (const auto& listed : manifest->namespaces()) names.insert(kNamespacePrefix + listed.name());
  return names;
}

// What lies in the directory of an unfinished backup, besides its manifest.
struct Leftovers {
  explicit Leftovers(const fs::path& directory) { Add(directory, kUnfinishedName); }

  // Returns the first error, and leaves a folder that is not empty.
  absl::Status RemoveWritten() const {
    absl::Status status;
    for (const fs::path& path : written) {
      if (std::remove(path.c_str()) != 0) status.Update(FileError("remove", path));
    }
    return status;
  }

  std::vector<fs::path> written;  // In an order in which they can be removed.
  std::vector<fs::path> foreign;

 private:
  void Add(const fs::path& directory, const std::string& manifest, bool is_top = true) {
    const std::set<std::string> listed = NamesListedIn(directory / manifest);
    std::error_code error;
    std::error_code of_entry;
    for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (name == manifest || (is_top && name == "lost+found")) continue;
      const fs::file_status status = entry->symlink_status(of_entry);
      const bool is_folder = is_top && name.starts_with(kNamespacePrefix);
      if (!listed.contains(name) || !(is_folder ? is_directory(status) : is_regular_file(status))) {
        foreign.push_back(entry->path());
        continue;
      }
      if (is_folder) AddNamespace(entry->path());
      written.push_back(entry->path());
    }
    if (error) foreign.push_back(directory);
  }

  void AddNamespace(const fs::path& folder) {
    std::error_code error;
    const bool is_whole = fs::exists(folder / kManifestName, error);
    const char* const manifest = is_whole ? kManifestName : kUnfinishedName;
    Add(folder, manifest, /*is_top=*/false);
    if (fs::exists(folder / manifest, error)) written.push_back(folder / manifest);
  }
};

absl::Status CheckNoneForeign(const std::string& directory, const Leftovers& leftovers) {
  if (leftovers.foreign.empty()) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrFormat("%s is not empty: it has %s, and a backup needs a new or an empty directory",
                      Printable(directory), Printable(leftovers.foreign.front().string())));
}

}  // namespace

BackupDirectory::~BackupDirectory() {
  if (!manifest_) return;
  Leftovers(path_).RemoveWritten().IgnoreError();
  std::remove(manifest_->path().c_str());
  if (made_) std::remove(path_.c_str());
}

absl::Status BackupDirectory::Claim() {
  std::error_code error;
  std::error_code error_of_mode;  // Some file systems have no modes.
  made_ = fs::create_directories(path_, error);
  if (made_) fs::permissions(path_, fs::perms::owner_all, error_of_mode);
  errno = error.value();
  if (error) return FileError("make the directory", path_);
  const std::string unfinished = path_ + "/" + kUnfinishedName;
  if (!fs::exists(unfinished, error)) RB_RETURN_IF_ERROR(CheckNoneForeign(path_, Leftovers(path_)));
  RB_ASSIGN_OR_RETURN(File manifest, File::Open(unfinished, O_WRONLY | O_CREAT | O_NOFOLLOW));
  if (!manifest.TryLock()) {
    return absl::AlreadyExistsError("another backup is being written to " + Printable(path_));
  }
  const Leftovers leftovers(path_);
  RB_RETURN_IF_ERROR(CheckNoneForeign(path_, leftovers));
  RB_RETURN_IF_ERROR(leftovers.RemoveWritten());
  manifest_.emplace(std::move(manifest));
  return CutManifestAt(0);
}

absl::Status BackupDirectory::Announce(const std::string& name) {
  std::error_code error;
  const fs::path path = fs::path(path_) / name;
  if (fs::exists(fs::symlink_status(path, error))) {
    return absl::AlreadyExistsError(Printable(path.string()) + " has appeared during the backup");
  }
  RB_RETURN_IF_ERROR(manifest_->WriteAt(listed_bytes_, name + "\n"));
  listed_bytes_ += name.size() + 1;
  return absl::OkStatus();
}

absl::Status BackupDirectory::Finish(const v1::BackupManifest& manifest) {
  RB_ASSIGN_OR_RETURN(const std::string text, FormatManifest(manifest));
  // The end comes first, so that a full disk leaves the list of names readable.
  const size_t head = std::min<uint64_t>(listed_bytes_, text.size());
  RB_RETURN_IF_ERROR(manifest_->WriteAt(head, std::string_view(text).substr(head)));
  RB_RETURN_IF_ERROR(manifest_->WriteAt(0, std::string_view(text).substr(0, head)));
  RB_RETURN_IF_ERROR(CutManifestAt(text.size()));
  RB_RETURN_IF_ERROR(manifest_->Sync());
  RB_RETURN_IF_ERROR(SyncDirectory(path_));
  if (std::rename(manifest_->path().c_str(), (path_ + "/" + kManifestName).c_str()) != 0) {
    return FileError("rename", manifest_->path());
  }
  manifest_.reset();
  RB_RETURN_IF_ERROR(SyncDirectory(path_));
  return made_ ? SyncDirectory(path_ + "/..") : absl::OkStatus();
}

absl::Status BackupDirectory::CutManifestAt(uint64_t size) {
  if (ftruncate(manifest_->fd(), static_cast<off_t>(size)) == 0) return absl::OkStatus();
  return FileError("write", manifest_->path());
}

}  // namespace rowbank::client
