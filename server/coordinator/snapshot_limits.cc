#include "server/coordinator/snapshot_limits.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/namespaces.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "proto/snapshot_protocol.h"

namespace rowbank::server {
namespace {

// They do not count towards wire::kMaxSnapshots, so that readers can crowd out no other snapshot.
constexpr int kMaxTemporaryInNamespace = 64;
constexpr int kMaxTemporaryInCluster = 256;

bool IsTemporary(const v1::SnapshotEntry& entry) { return entry.info().temporary(); }
bool IsForUndo(const v1::SnapshotEntry& entry) { return entry.info().expires_unix_ms() != 0; }

// Returns whether `origin` is that of a save to a path that one of `snapshots` was saved to.
bool ReplacesSave(const v1::SnapshotOrigin& origin,
                  const std::vector<v1::SnapshotEntry>& snapshots) {
  return origin.purpose() == v1::SnapshotOrigin::PURPOSE_SAVE &&
         std::ranges::any_of(snapshots, [&](const v1::SnapshotEntry& entry) {
           const v1::SnapshotOrigin& earlier = entry.info().origin();
           return earlier.purpose() == origin.purpose() && earlier.path() == origin.path();
         });
}

}  // namespace

absl::StatusOr<std::optional<v1::SnapshotEntry>> MakeRoomForSnapshot(
    const Catalog& catalog, const v1::AddSnapshotRequest& request) {
  const std::vector<v1::SnapshotEntry> all = catalog.Snapshots();
  const std::vector<v1::SnapshotEntry> own = catalog.SnapshotsIn(request.namespace_());
  const auto is_namesake = [&](const auto& entry) { return entry.info().name() == request.name(); };
  const bool for_undo = request.origin().purpose() == v1::SnapshotOrigin::PURPOSE_UNDO;
  const auto namesake = std::ranges::find_if(own, is_namesake);
  if (namesake != own.end()) {
    if (!request.replace()) {
      return absl::AlreadyExistsError(absl::StrFormat(
          "snapshot %s exists: use another name, or ask to replace it", Quoted(request.name())));
    }
    if (IsTemporary(*namesake) || IsForUndo(*namesake)) {
      // It counts towards other limits than its replacement would.
      return absl::FailedPreconditionError(
          "it goes by itself, and cannot be replaced: use another name, or delete it first");
    }
    return *namesake;
  }
  const auto own_temporary = std::ranges::count_if(own, IsTemporary);
  const auto all_temporary = std::ranges::count_if(all, IsTemporary);
  if (request.lease_ms() > 0) {
    if (own_temporary < kMaxTemporaryInNamespace && all_temporary < kMaxTemporaryInCluster) {
      return std::nullopt;
    }
    return absl::UnavailableError(absl::StrFormat(
        "%d exports, backups and copies are under way, which is the limit", own_temporary));
  }

  const v1::Quota quota = catalog.QuotaOf(request.namespace_());
  const auto lasting = std::ssize(own) - own_temporary;
  const bool at_quota = quota.has_snapshots() && lasting >= quota.snapshots();
  const bool at_limit = std::ssize(all) - all_temporary >= wire::kMaxSnapshots;
  if (!at_quota && !at_limit) return std::nullopt;
  // A job must be able to load its checkpoint, so one snapshot for an undo may exceed the quota.
  // So may a save's, which is taken before that of the save which it replaces is deleted.
  const auto uncounted =
      std::ranges::count_if(own, IsForUndo) + (ReplacesSave(request.origin(), own) ? 1 : 0);
  if (at_quota && !for_undo && lasting - uncounted >= quota.snapshots()) {
    return wire::TooLargeError(absl::StrFormat(
        "namespace %s has reached its quota of snapshots, which is %d. Delete one, run `rowbank "
        "snapshot prune`, or have the quota raised",
        Quoted(NamespaceName(request.namespace_())), quota.snapshots()));
  }
  if (const auto oldest = std::ranges::find_if(own, IsForUndo); oldest != own.end()) return *oldest;
  if (!at_limit) return std::nullopt;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "a cluster keeps at most %d snapshots: delete one first, or run `rowbank snapshot prune`",
      wire::kMaxSnapshots));
}

}  // namespace rowbank::server
