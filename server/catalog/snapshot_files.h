// A shard's part of each snapshot: a RocksDB directory that shares its files with the live one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/catalog/catalog.h"
#include "storage/store.h"

namespace rowbank::server {

std::string SnapshotPath(const std::string& store_directory, uint64_t id);
std::string SnapshotPath(const storage::Store& store, uint64_t id);

// Returns the ids that have any files, whether or not the catalog lists them.
absl::StatusOr<std::vector<uint64_t>> ListSnapshotFiles(const storage::Store& store);
// Settles a pending cut, and returns the ids whose files are complete.
absl::StatusOr<std::vector<uint64_t>> ListWholeSnapshots(storage::Store& store);
absl::Status RemoveSnapshotFiles(const storage::Store& store, uint64_t id);

// One shard's part of a snapshot, open for reading. It owns the database. Thread-safe.
class ShardSnapshot {
 public:
  // A DataLoss error names what is damaged or missing.
  static absl::StatusOr<std::unique_ptr<ShardSnapshot>> Open(const storage::Store& store,
                                                             uint64_t id);

  storage::Database& database() const { return *database_; }
  // Returns the published tables by generation.
  const std::map<uint32_t, std::shared_ptr<ShardTable>>& tables() const { return tables_; }
  v1::CountSnapshotResponse Count() const;

 private:
  ShardSnapshot() = default;

  std::unique_ptr<storage::Database> database_;
  std::map<uint32_t, std::shared_ptr<ShardTable>> tables_;
};

}  // namespace rowbank::server
