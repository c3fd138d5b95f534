// Looks for the names of snapshots in directories of checkpoints.
#pragma once

#include <set>
#include <string>

#include "absl/status/status.h"
#include "net/channels.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

using SnapshotNames = std::set<std::string, std::less<>>;

// The names of the snapshots of saves and of state dicts begin so. A checkpoint has its snapshot's
// name as plain text, unless it has been packed.
inline constexpr char kSavePrefix[] = "save-";
inline constexpr char kStateDictPrefix[] = "state-";

// Takes out of `names` those that a file or a folder under `options.checkpoints` has. If any are
// left and some file could not be read, it returns FailedPrecondition, since that might have them.
absl::Status EraseNamedInCheckpoints(const UnneededOptions& options, SnapshotNames& names,
                                     const net::CallContext& context);

}  // namespace rowbank::client
