// Backups, which stream through the client: no request names a path.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

// If it fails, it removes what it has written.
absl::StatusOr<BackupInfo> WriteBackup(const Cluster& cluster, const std::string& directory,
                                       const BackupOptions& options,
                                       const net::CallContext& context);

absl::StatusOr<std::vector<FoundTable>> RestoreBackup(Cluster& cluster,
                                                      const std::string& directory,
                                                      const RestoreOptions& options,
                                                      const net::CallContext& context);

}  // namespace rowbank::client
