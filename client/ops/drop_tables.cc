#include "client/ops/drop_tables.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "client/ops/snapshots.h"
#include "core/pattern.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::client {
namespace {

// Temporary snapshots go by themselves.
absl::StatusOr<std::vector<v1::SnapshotInfo>> SnapshotsOfPattern(
    const Cluster& cluster, std::string_view pattern, const std::vector<FoundTable>& live,
    const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const auto all, ListSnapshots(cluster, context));
  // A table that has been renamed since goes by its present name.
  std::map<uint32_t, std::string> names;
  for (const FoundTable& found : live) names[found.info.generation] = found.info.spec.name;
  const auto matches = [&](const TableInfo& table) {
    const auto now = names.find(table.generation);
    return MatchesPattern(now != names.end() ? now->second : table.spec.name, pattern);
  };
  std::vector<v1::SnapshotInfo> chosen;
  for (const v1::SnapshotInfo& info : all) {
    if (info.temporary()) continue;
    if (!MatchesPattern(info.name(), pattern)) {
      const absl::StatusOr<Snapshot> opened = OpenSnapshot(cluster, info.name(), context);
      if (absl::IsNotFound(opened.status())) continue;
      RB_RETURN_IF_ERROR(opened.status());
      if (opened->tables.empty() || !std::ranges::all_of(opened->tables, matches)) continue;
    }
    chosen.push_back(info);
  }
  return chosen;
}

}  // namespace

absl::StatusOr<Dropped> DropTables(Cluster& cluster, std::string_view pattern,
                                   const DropOptions& options, const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(std::vector<FoundTable> tables, cluster.FindTables({}, context));
  std::vector<v1::SnapshotInfo> snapshots;
  if (options.snapshots) {
    RB_ASSIGN_OR_RETURN(snapshots, SnapshotsOfPattern(cluster, pattern, tables, context));
  }
  std::erase_if(tables, [&](const FoundTable& found) {
    const std::string& name = found.info.spec.name;
    return !MatchesPattern(name, pattern) ||
           (options.only && std::ranges::count(options.only->tables, name) == 0);
  });
  Dropped dropped;
  for (const FoundTable& found : tables) {
    if (found.info.spec.frozen && !found.info.temporary) {
      return absl::FailedPreconditionError(
          "table " + Quoted(found.info.spec.name) +
          " is frozen, so nothing has been dropped: unfreeze it, or narrow the pattern");
    }
    dropped.tables.push_back(found.info.spec.name);
  }
  std::erase_if(snapshots, [&](const v1::SnapshotInfo& info) {
    return options.only && std::ranges::count(options.only->snapshots, info.name()) == 0;
  });
  for (const v1::SnapshotInfo& info : snapshots) dropped.snapshots.push_back(info.name());
  if (options.dry_run) return dropped;

  for (const FoundTable& found : tables)
    RB_RETURN_IF_ERROR(cluster.DropTable(*found.table, context));
  for (const v1::SnapshotInfo& info : snapshots) {
    v1::RemoveSnapshotRequest request;
    request.set_id(info.id());
    RB_RETURN_IF_ERROR(
        Prefixed("snapshot " + Quoted(info.name()),
                 cluster.CallCoordinator(wire::kRemoveSnapshot, request, context).status()));
  }
  return dropped;
}

}  // namespace rowbank::client
