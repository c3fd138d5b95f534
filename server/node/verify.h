// Looks for damage in a data directory.
#pragma once

#include <functional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "storage/verifier.h"

namespace rowbank::server {

// A running server's copies of shards, which replication may be making, replacing or deleting.
class RunningCopies {
 public:
  virtual ~RunningCopies() = default;

  // Calls `check` with the copy's store, or with null if that is not open. Meanwhile the copy's
  // directory is neither replaced nor deleted.
  virtual void Hold(int shard, absl::FunctionRef<void(storage::Store*)> check) const = 0;
  virtual bool IsInSync(int shard) const = 0;
};

// Receives how many shards have been checked. It returns false to stop the check.
using VerifyProgress = std::function<bool(int done, int total)>;

// Whether the directory looks like a server's, damaged or not.
bool IsDataDirectory(const std::string& path);

// Checks the manifest, and each shard's log, database and snapshots. It changes nothing. `running`
// are the copies of the server that is using the directory, or null if none is.
storage::Findings VerifyDataDirectory(const std::string& path, const RunningCopies* running,
                                      const VerifyProgress& progress);

// Checks a directory while no server is using it. Returns FailedPrecondition if one is.
absl::StatusOr<storage::Findings> VerifyStoppedDirectory(const std::string& path,
                                                         const VerifyProgress& progress);

}  // namespace rowbank::server
