// Looks for damage in a data directory.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "storage/verifier.h"

namespace rowbank::server {

class LocalShards;

// Receives how many shards have been checked. It returns false to stop the check.
using VerifyProgress = std::function<bool(int done, int total)>;

// Whether the directory looks like a server's, damaged or not.
bool IsDataDirectory(const std::string& path);

// Checks the manifest, and each shard's log, database and snapshots. It changes nothing. `running`
// are the shards of the server that is using the directory, or null if none is.
storage::Findings VerifyDataDirectory(const std::string& path, const LocalShards* running,
                                      const VerifyProgress& progress);

// Checks a directory while no server is using it. Returns FailedPrecondition if one is.
absl::StatusOr<storage::Findings> VerifyStoppedDirectory(const std::string& path,
                                                         const VerifyProgress& progress);

}  // namespace rowbank::server
