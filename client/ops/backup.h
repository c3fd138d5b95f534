// Writes and restores backups. The rows stream through the client, so no request names a path.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

// Implements Bank::Backup. If it fails, it removes what it has written.
absl::StatusOr<BackupInfo> WriteBackup(const Cluster& cluster, const std::string& directory,
                                       const BackupOptions& options,
                                       const net::CallContext& context);

// Implements Bank::RestoreBackup.
absl::StatusOr<std::vector<FoundTable>> RestoreBackup(Cluster& cluster,
                                                      const std::string& directory,
                                                      const RestoreOptions& options,
                                                      const net::CallContext& context);

}  // namespace rowbank::client
