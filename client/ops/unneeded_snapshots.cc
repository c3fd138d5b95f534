#include "client/ops/unneeded_snapshots.h"

#include <filesystem>
#include <set>
#include <string>

#include "absl/time/clock.h"
#include "client/ops/checkpoint_search.h"
#include "core/identity.h"
#include "core/status.h"

namespace rowbank::client {
namespace {

namespace fs = std::filesystem;

// How far below a save's parent directory its copies are looked for.
constexpr int kCopyDepth = 3;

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

}  // namespace

absl::StatusOr<std::vector<SnapshotInfo>> FindUnneeded(std::vector<SnapshotInfo> snapshots,
                                                       const UnneededOptions& options,
                                                       const net::CallContext& context) {
  if (options.checkpoints.empty()) {
    return absl::InvalidArgumentError(
        "name the directories that hold the checkpoints which you need, since one that is gone "
        "from its place may have been moved");
  }
  const std::string user = UserName();
  const std::string host = HostName();
  SnapshotNames unneeded;
  std::set<fs::path> save_paths;
  for (const SnapshotInfo& info : snapshots) {
    if (info.user != user || info.host != host) continue;
    if (info.purpose == SnapshotPurpose::kSave && info.name.starts_with(kSavePrefix)) {
      // The path may be a link, or be out of reach for now.
      std::error_code error;
      if (fs::exists(fs::path(info.path) / info.name, error) || error) continue;
      unneeded.insert(info.name);
      save_paths.insert(info.path);
    } else if (info.purpose == SnapshotPurpose::kStateDict &&
               info.name.starts_with(kStateDictPrefix) &&
               absl::Now() - info.created >= options.older_than) {
      unneeded.insert(info.name);
    }
  }
  for (const fs::path& path : save_paths) EraseSavesNear(path, unneeded);
  RB_RETURN_IF_ERROR(EraseNamedInCheckpoints(options, unneeded, context));
  std::erase_if(snapshots, [&](const SnapshotInfo& info) { return !unneeded.contains(info.name); });
  return snapshots;
}

}  // namespace rowbank::client
