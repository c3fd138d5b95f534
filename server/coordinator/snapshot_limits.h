#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/catalog/catalog.h"

namespace rowbank::server {

// Checks a new snapshot against its namespace's quota and the cluster's limits. Returns the
// snapshot that has to give way to it, if any: the one of its name, or else the namespace's oldest
// that was kept only to undo a load or a restore.
absl::StatusOr<std::optional<v1::SnapshotEntry>> MakeRoomForSnapshot(
    const Catalog& catalog, const v1::AddSnapshotRequest& request);

}  // namespace rowbank::server
