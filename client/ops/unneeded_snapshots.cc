#include "client/ops/unneeded_snapshots.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>

#include "absl/time/clock.h"
#include "core/file.h"
#include "core/identity.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::client {
namespace {

namespace fs = std::filesystem;
using SnapshotNames = std::set<std::string, std::less<>>;

// The name of each snapshot of a state dict begins so, and lies in its checkpoint as plain text.
constexpr std::string_view kStateDictPrefix = "state-";
// How far below a save's parent directory its copies are looked for.
constexpr int kCopyDepth = 3;

// Takes out of `names` those that occur in the file.
absl::Status EraseNamedIn(const std::string& path, SnapshotNames& names,
                          const net::CallContext& context) {
  constexpr size_t kBlockBytes = size_t{4} << 20;
  constexpr size_t kOverlap = 256;  // No name is longer.
  RB_ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  std::string block(std::min<uint64_t>(kBlockBytes + kOverlap, file.size()), 0);
  for (uint64_t offset = 0; offset < file.size() && !names.empty(); offset += kBlockBytes) {
    if (context.IsInterrupted()) return absl::CancelledError("interrupted");
    RB_ASSIGN_OR_RETURN(const size_t size, file.ReadAt(offset, block));
    const std::string_view text(block.data(), size);
    for (size_t at = text.find(kStateDictPrefix); at != text.npos;
         at = text.find(kStateDictPrefix, at + 1)) {
      std::erase_if(names,
                    [&](const std::string& name) { return text.substr(at).starts_with(name); });
    }
  }
  return absl::OkStatus();
}

// A save, and any copy of it, has a folder with the name of its snapshot.
void EraseSavesNear(const fs::path& save, SnapshotNames& saves) {
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(save.parent_path(), fs::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (saves.erase(entry->path().filename().string()) > 0 || entry.depth() >= kCopyDepth) {
      entry.disable_recursion_pending();
    }
  }
}

absl::Status EraseNamedUnder(const std::string& directory, SnapshotNames& saves,
                             SnapshotNames& state_dicts, const net::CallContext& context) {
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(directory, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    saves.erase(entry->path().filename().string());
    std::error_code dangling;
    if (entry->is_regular_file(dangling))
      RB_RETURN_IF_ERROR(EraseNamedIn(entry->path(), state_dicts, context));
  }
  if (!error) return absl::OkStatus();
  return absl::FailedPreconditionError("cannot search " + Printable(directory) +
                                       " for checkpoints: " + error.message());
}

}  // namespace

absl::StatusOr<std::vector<SnapshotInfo>> FindUnneeded(std::vector<SnapshotInfo> snapshots,
                                                       const UnneededOptions& options,
                                                       const net::CallContext& context) {
  const std::string user = UserName();
  const std::string host = HostName();
  SnapshotNames saves;
  SnapshotNames state_dicts;
  std::set<fs::path> save_paths;
  for (const SnapshotInfo& info : snapshots) {
    if (info.user != user || info.host != host) continue;
    if (info.purpose == SnapshotPurpose::kSave) {
      // The path may be a link, or be out of reach for now.
      std::error_code error;
      if (fs::exists(fs::path(info.path) / info.name, error) || error) continue;
      saves.insert(info.name);
      save_paths.insert(info.path);
    } else if (info.purpose == SnapshotPurpose::kStateDict &&
               info.name.starts_with(kStateDictPrefix) && !options.checkpoints.empty() &&
               absl::Now() - info.created >= options.older_than) {
      state_dicts.insert(info.name);
    }
  }
  for (const fs::path& path : save_paths) EraseSavesNear(path, saves);
  for (const std::string& directory : options.checkpoints) {
    RB_RETURN_IF_ERROR(EraseNamedUnder(directory, saves, state_dicts, context));
  }
  std::erase_if(snapshots, [&](const SnapshotInfo& info) {
    return !saves.contains(info.name) && !state_dicts.contains(info.name);
  });
  return snapshots;
}

}  // namespace rowbank::client
