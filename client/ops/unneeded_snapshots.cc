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

// How far below a directory the copies of a save are looked for.
constexpr int kCopyDepth = 3;

// A save, and any copy of it, has a folder with the name of its snapshot.
void EraseSavesUnder(const fs::path& directory, SnapshotNames& saves) {
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(directory, fs::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (saves.erase(entry->path().filename().string()) > 0 || entry.depth() >= kCopyDepth) {
      entry.disable_recursion_pending();
    }
  }
}

// The save may have been renamed together with some of the directories above it.
fs::path NearestRemainingParent(const fs::path& save) {
  std::error_code error;
  fs::path parent = save.parent_path();
  while (parent.has_relative_path() && !fs::exists(parent, error)) parent = parent.parent_path();
  return parent;
}

}  // namespace

absl::StatusOr<std::vector<SnapshotInfo>> FindUnneeded(std::vector<SnapshotInfo> snapshots,
                                                       const UnneededOptions& options,
                                                       const net::CallContext& context) {
  const std::string user = UserName();
  const std::string host = HostName();
  SnapshotNames unneeded;
  std::set<fs::path> surroundings;
  for (const SnapshotInfo& info : snapshots) {
    if (info.user != user || info.host != host) continue;
    if (info.purpose == SnapshotPurpose::kSave && info.name.starts_with(kSavePrefix)) {
      // The path may be a link, or be temporarily unreachable.
      std::error_code error;
      if (fs::exists(fs::path(info.path) / info.name, error) || error) continue;
      unneeded.insert(info.name);
      surroundings.insert({NearestRemainingParent(info.path), "."});
    } else if (info.purpose == SnapshotPurpose::kStateDict &&
               info.name.starts_with(kStateDictPrefix) && !options.checkpoints.empty() &&
               absl::Now() - info.created >= options.older_than) {
      unneeded.insert(info.name);
    }
  }
  for (const fs::path& directory : surroundings) EraseSavesUnder(directory, unneeded);
  RB_RETURN_IF_ERROR(EraseNamedInCheckpoints(options, unneeded, context));
  std::erase_if(snapshots, [&](const SnapshotInfo& info) { return !unneeded.contains(info.name); });
  return snapshots;
}

}  // namespace rowbank::client
