#include "server/node/verify.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "server/catalog/snapshot_files.h"
#include "server/catalog/stored.h"
#include "server/cluster/state.h"
#include "server/node/manifest.h"
#include "storage/files.h"

namespace rowbank::server {
namespace {

using Identities = std::map<int, std::optional<uint64_t>>;

bool Exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

// The shards that have a directory, for want of a manifest.
Identities ShardsFoundIn(const std::string& path) {
  Identities shards;
  for (int shard = 0; shard < kMaxShards; ++shard) {
    if (Exists(ShardPathIn(path, shard))) shards[shard] = std::nullopt;
  }
  return shards;
}

// What a directory should hold.
struct Contents {
  Identities shards;
  bool on_etcd = false;
  std::set<int> out_of_sync;  // By the last state of the cluster that its server saw.
};

absl::StatusOr<Contents> ContentsOfManifest(const std::string& directory) {
  const std::string path = ManifestPathIn(directory);
  if (!Exists(path)) return absl::DataLossError(path + " is missing");
  RB_ASSIGN_OR_RETURN(const std::string text,
                      storage::ReadFile(*rocksdb::FileSystem::Default(), path));
  RB_ASSIGN_OR_RETURN(const stored::Manifest manifest, ParseManifest(path, text));
  Contents contents = {.on_etcd = manifest.has_membership()};
  for (int shard = 0; shard < manifest.identities_size() && !manifest.unfinished(); ++shard) {
    const bool is_here = contents.on_etcd
                             ? Exists(ShardPathIn(directory, shard))
                             : shard % manifest.server_count() == manifest.server_index();
    if (is_here) contents.shards[shard] = manifest.identities(shard);
  }
  if (manifest.membership().state().empty()) return contents;
  const absl::StatusOr<ClusterState> state = ParseState(manifest.membership().state());
  RB_RETURN_IF_ERROR(Prefixed(path, state.status()));
  for (int shard = 0; shard < state->shards_size(); ++shard) {
    if (!Has(state->shards(shard).in_sync(), manifest.membership().member())) {
      contents.out_of_sync.insert(shard);
    }
  }
  return contents;
}

// Returns the shard's version of the catalog, if that can be read.
std::optional<uint64_t> CheckShard(const std::string& path, std::optional<uint64_t> identity,
                                   storage::Store* running, absl::FunctionRef<bool()> is_in_sync,
                                   storage::Verifier& verifier,
                                   std::vector<std::string>& problems) {
  if (!Exists(path)) {
    problems.push_back("the shard " + path + " is missing");
    return std::nullopt;
  }
  const std::optional<std::string> value =
      verifier.CheckStore(path, identity, running, kCatalogKey);
  stored::Catalog catalog;
  if (!value) return std::nullopt;
  if (!catalog.ParseFromString(*value)) {
    problems.push_back("the catalog in " + path + " is damaged");
    return std::nullopt;
  }
  for (const uint64_t snapshot : catalog.snapshots()) {
    // A copy that catches up gets the catalog before the snapshots that it lists.
    if (!is_in_sync() && !Exists(SnapshotPath(path, snapshot))) continue;
    const size_t before = problems.size();
    verifier.CheckCut(SnapshotPath(path, snapshot));
    if (running == nullptr) continue;
    // It may have been deleted meanwhile.
    const absl::StatusOr<std::set<uint64_t>> now = SnapshotsInCatalog(*running);
    if (now.ok() && !now->contains(snapshot)) problems.resize(before);
  }
  return catalog.last_change().version();
}

}  // namespace

bool IsDataDirectory(const std::string& path) {
  return Exists(ManifestPathIn(path)) || !ShardsFoundIn(path).empty();
}

storage::Findings VerifyDataDirectory(const std::string& path, const RunningCopies* running,
                                      const VerifyProgress& progress) {
  storage::Findings findings = {.files = 1};
  absl::StatusOr<Contents> contents = ContentsOfManifest(path);
  if (!contents.ok()) {
    findings.problems.emplace_back(contents.status().message());
    contents = Contents{.shards = ShardsFoundIn(path)};
  }
  int done = 0;
  const auto cancelled = [&] { return !progress(done, static_cast<int>(contents->shards.size())); };
  storage::Verifier verifier(findings, cancelled);
  std::map<std::string, uint64_t> versions;
  uint64_t latest = 0;
  for (const auto& shard : contents->shards) {
    if (cancelled()) break;
    const int index = shard.first;
    const std::string shard_path = ShardPathIn(path, index);
    const auto is_in_sync = [&] {
      return running != nullptr ? running->IsInSync(index) : !contents->out_of_sync.contains(index);
    };
    const auto check = [&](storage::Store* store) {
      const bool has_moved = running != nullptr && store == nullptr && !Exists(shard_path);
      if (has_moved) return;
      const std::optional<uint64_t> version =
          CheckShard(shard_path, shard.second, store, is_in_sync, verifier, findings.problems);
      if (version) latest = std::max(latest, versions[shard_path] = *version);
    };
    running != nullptr ? running->Hold(index, check) : check(nullptr);
    ++done;
  }
  for (const auto& [shard_path, version] : versions) {
    // A copy that is out of sync may be any way behind.
    if (running != nullptr || contents->on_etcd || latest - version <= 1) continue;
    findings.problems.push_back(absl::StrFormat(
        "the shard %s is an older copy: it has version %d of the catalog, and another has %d",
        shard_path, version, latest));
  }
  return findings;
}

absl::StatusOr<storage::Findings> VerifyStoppedDirectory(const std::string& path,
                                                         const VerifyProgress& progress) {
  // A shared lock on the file that a server locks, which needs no right to write.
  const int fd = open(LockPathIn(path).c_str(), O_RDONLY | O_CLOEXEC);
  const absl::Cleanup unlock = [fd] { close(fd); };
  struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
  if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &lock) != 0 && (errno == EAGAIN || errno == EACCES)) {
    return absl::FailedPreconditionError(
        "a server is using " + path + ": stop it, or leave out the directory to verify through it");
  }
  return VerifyDataDirectory(path, nullptr, progress);
}

}  // namespace rowbank::server
