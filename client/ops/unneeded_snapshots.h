// Finds the snapshots that no checkpoint on this machine names any more.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "net/channels.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

// Returns those of `snapshots` that Bank::FindUnneededSnapshots describes. A directory or a file
// that cannot be read is an error if the user named it, since it might hold a checkpoint.
absl::StatusOr<std::vector<SnapshotInfo>> FindUnneeded(std::vector<SnapshotInfo> snapshots,
                                                       const UnneededOptions& options,
                                                       const net::CallContext& context);

}  // namespace rowbank::client
