// A shard's part of each snapshot: a RocksDB directory that shares its files with the live one.
// It gets and loses its name by a rename, so a directory under that name is whole and unchanged.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/catalog/catalog.h"
#include "storage/store.h"

namespace rowbank::server {

std::string SnapshotPath(const std::string& store_directory, uint64_t id);
std::string SnapshotPath(const storage::Store& store, uint64_t id);

absl::StatusOr<std::set<uint64_t>> SnapshotsInCatalog(storage::Store& store);
// Returns the ids that have any files, in order, whether or not the catalog lists them.
absl::StatusOr<std::vector<uint64_t>> ListSnapshotFiles(const storage::Store& store);
// Settles a pending cut, and returns the ids whose files are complete, in order.
absl::StatusOr<std::vector<uint64_t>> ListWholeSnapshots(storage::Store& store);
absl::Status RemoveSnapshotFiles(const storage::Store& store, uint64_t id);
// Removes the directories that a crash left half made or half deleted. No cut may be pending.
absl::Status RemovePartialSnapshots(storage::Store& store);
// Links keep the files of every table. So if the tables of `generations` are a small part of a
// snapshot that is not in the catalog yet, this replaces its links with a copy of those alone.
// Around a handover both primaries may ask at once. Once any call has returned, the files stay.
absl::Status TrimSnapshot(const storage::Store& store, uint64_t id,
                          std::span<const uint32_t> generations);

// One shard's part of a snapshot, open for reading. It owns the database. Thread-safe.
class ShardSnapshot final : public storage::Readable {
 public:
  // A DataLoss error names what is damaged or missing.
  static absl::StatusOr<std::unique_ptr<ShardSnapshot>> Open(const storage::Store& store,
                                                             const v1::SnapshotEntry& listed);

  absl::Status Read(std::span<const storage::Key> keys, size_t /*bytes_wanted*/,
                    storage::ValueVisitor visit) override {
    return Peek(keys, visit);
  }
  absl::Status Peek(std::span<const storage::Key> keys, storage::ValueVisitor visit) const override;
  absl::Status ScanCheckpoint(const storage::Key& first, storage::ScanVisitor visit) override {
    return database_->Scan(first, visit);
  }

  storage::Database& database() const { return *database_; }
  // The moment at which its tables' clocks are to be read.
  Moment moment() const { return {created_, created_}; }
  // Returns the table of that generation, or null if the snapshot has none.
  absl::StatusOr<std::shared_ptr<ShardTable>> Find(uint32_t generation) const;
  absl::StatusOr<v1::CountSnapshotResponse> Count() const;

 private:
  ShardSnapshot() = default;

  absl::Time created_;
  std::string ns_;
  std::unique_ptr<storage::Database> database_;
  std::vector<uint32_t> chosen_;  // As in v1.SnapshotEntry, but sorted.
};

}  // namespace rowbank::server
