// The tables, snapshots and quotas that one shard knows.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "rowbank/spec.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog/journal.h"
#include "server/catalog/shard_table.h"
#include "server/catalog/stored.pb.h"

namespace rowbank::server {

// No write depends on a change of snapshots, so writes go on while it is synced. Under load that
// sync writes the whole log, and can take seconds.
inline bool ChangesSnapshots(const v1::CatalogChange& change) {
  return change.has_added_snapshot() || !change.dropped_snapshots().empty();
}

// One shard's copy of the list of tables and snapshots, which it keeps in the shard's store. The
// journal must outlive it. Thread-safe, but only the shard's writer may call Apply.
class Catalog {
 public:
  explicit Catalog(Journal& journal) : journal_(journal), store_(journal.store()) {}
  ~Catalog() { store_.ChargeCache(-charged_bytes_); }

  // Reads the catalog from the store. Staged tables up to the given generation become stranded.
  absl::Status Load(uint32_t stranded_through, const Moment& now);

  // Returns NotFound if the table is gone, renamed or in another namespace, FailedPrecondition if
  // it is stranded or a snapshot's, and InvalidArgument if `ref` has the wrong dimension. The
  // second form also checks the spec.
  absl::StatusOr<std::shared_ptr<ShardTable>> Find(const v1::TableRef& ref) const;
  absl::StatusOr<std::shared_ptr<ShardTable>> Find(const v1::TableRef& ref,
                                                   absl::Status (*check)(const TableSpec&)) const;
  absl::StatusOr<std::shared_ptr<ShardTable>> FindUnderAnyName(const v1::TableRef& ref) const;
  // These three return null if there is no such table. A name never finds a staged table. The first
  // looks in every namespace, so it is not for a generation that a client has given.
  std::shared_ptr<ShardTable> Find(uint32_t generation) const;
  std::shared_ptr<ShardTable> Find(const std::string& ns, uint32_t generation) const;
  std::shared_ptr<ShardTable> FindByName(const std::string& ns, std::string_view name) const;
  // Returns the published tables, in the order of their namespaces and names.
  std::vector<std::shared_ptr<ShardTable>> All() const;
  // Returns the published and the staged tables of some namespaces, in no order.
  std::vector<std::shared_ptr<ShardTable>> TablesIn(const std::set<std::string>& namespaces) const;
  std::vector<std::shared_ptr<ShardTable>> StagedTables() const { return Select(/*staged=*/true); }
  // Returns those that have a term in seconds, in no order.
  std::vector<std::shared_ptr<ShardTable>> TablesWithTerms() const;

  // Returns Unavailable while a staged table holds the table in order to replace it, unless that
  // one's id is `holder` or `result`.
  absl::Status CheckNotHeld(const ShardTable& table, uint64_t holder = 0,
                            uint64_t result = 0) const;

  // Returns the snapshots, oldest first.
  std::vector<v1::SnapshotEntry> Snapshots() const;
  std::vector<v1::SnapshotEntry> SnapshotsIn(const std::string& ns) const;
  bool HasSnapshot(uint64_t id) const;
  std::optional<v1::SnapshotEntry> FindSnapshot(const std::string& ns, uint64_t id) const;

  std::map<std::string, v1::Quota> Quotas() const;
  v1::Quota QuotaOf(const std::string& ns) const;
  // Whether the coordinator has found that a namespace has reached its quota of bytes. That is kept
  // in memory only, until the next report or until a drop or a new quota may have made room.
  bool IsFull(const std::string& ns) const;
  void NoteFull(const v1::ShareUsageRequest& report);

  uint32_t last_generation() const;
  v1::CatalogChange last_change() const;

  // Applies the next change durably, and ignores a repeat of the last one. Any other version means
  // that this shard or shard 0 has been restored from an older copy, which is DataLoss.
  absl::Status Apply(const v1::CatalogChange& change, const Moment& now);

  // Makes the rows of these staged tables durable. Fails if one is gone or stranded.
  absl::Status SyncStaged(std::span<const uint32_t> generations) const;

 private:
  std::vector<std::shared_ptr<ShardTable>> Select(bool staged) const;
  void TakeQuotas(const stored::Catalog& catalog) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Takes the memory of the tables and the snapshots out of the store's cache.
  void ChargeCache() ABSL_LOCKS_EXCLUDED(mutex_);

  Journal& journal_;
  storage::Store& store_;
  ptrdiff_t charged_bytes_ = 0;  // Only the writer uses it.
  bool synced_ = false;          // The last change is known to be on disk. Only the writer uses it.
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint32_t, std::shared_ptr<ShardTable>> tables_ ABSL_GUARDED_BY(mutex_);
  std::vector<v1::SnapshotEntry> snapshots_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, v1::Quota> quotas_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> full_ ABSL_GUARDED_BY(mutex_);
  uint32_t last_generation_ ABSL_GUARDED_BY(mutex_) = 0;
  v1::CatalogChange last_change_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
