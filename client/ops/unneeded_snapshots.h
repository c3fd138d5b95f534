// Finds the snapshots that no checkpoint on this machine names any more.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "net/channels.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

// Returns those of `snapshots` that Bank::FindUnneededSnapshots describes.
absl::StatusOr<std::vector<SnapshotInfo>> FindUnneeded(std::vector<SnapshotInfo> snapshots,
                                                       const UnneededOptions& options,
                                                       const net::CallContext& context);

}  // namespace rowbank::client
