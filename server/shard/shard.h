#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "core/clock.h"
#include "server/catalog/catalog.h"
#include "server/shard/change_log.h"
#include "server/shard/client_ledger.h"
#include "server/shard/write_gate.h"
#include "storage/store.h"

namespace rowbank::server {

struct ShardOptions {
  int index = 0;
  int count = 1;  // The number of shards in the cluster.
  // Every write is on disk before it is acknowledged.
  bool sync = false;
  // Staged tables up to this generation may have lost rows. With one replica, that is true of all
  // of them after any restart.
  uint32_t stranded_through = UINT32_MAX;
  LedgerLimits ledger = {};
  std::function<absl::Time()> clock = absl::Now;
  std::function<absl::Time()> steady_clock = SteadyNow;
};

// The state of one shard on its primary: its part of every table, its catalog, and its records of
// clients' writes. The calls on its rows are functions in this folder, such as those of read.h and
// write.h. They change it only through a LockedWriter, so writes go one at a time while reads go on
// beside them. Thread-safe.
class Shard {
 public:
  static absl::StatusOr<std::unique_ptr<Shard>> Open(std::shared_ptr<Journal> journal,
                                                     ShardOptions options);
  // Opens a shard that has no other replica.
  static absl::StatusOr<std::unique_ptr<Shard>> Open(std::shared_ptr<storage::Store> store,
                                                     ShardOptions options) {
    return Open(std::make_shared<Journal>(std::move(store)), std::move(options));
  }

  absl::Status ChangeCatalog(const v1::CatalogChange& change);
  void NoteFull(const v1::ShareUsageRequest& report) { catalog_.NoteFull(report); }
  // Forgets the clients that are past the ledger's limits.
  absl::Status ExpireClients();

  // Refuses an id that lies outside the table, or in another shard.
  absl::Status CheckIds(const ShardTable& table, std::span<const int64_t> ids) const;
  // Call it for each page of a scan that reads the last checkpoint. It checkpoints for the first
  // page, and also for a later one if the scan may have begun in another process.
  void PrepareScan(bool first_page);

  int index() const { return options_.index; }
  int shard_count() const { return options_.count; }
  bool syncs() const { return options_.sync; }
  absl::Time now() const { return options_.clock(); }
  Moment moment() const { return {options_.clock(), options_.steady_clock()}; }
  const Catalog& catalog() const { return catalog_; }
  const ClientLedger& ledger() const { return ledger_; }
  storage::Store& store() { return journal_->store(); }
  Journal& journal() { return *journal_; }

 private:
  friend class LockedWriter;

  Shard(std::shared_ptr<Journal> journal, ShardOptions options)
      : options_(std::move(options)), journal_(std::move(journal)) {}

  const ShardOptions options_;
  const std::shared_ptr<Journal> journal_;
  absl::Mutex writer_;  // Its holder is the store's one writer.
  Catalog catalog_{*journal_};
  ClientLedger ledger_{*journal_, options_.ledger};
  WriteGate gate_ ABSL_GUARDED_BY(writer_);
  ChangeLog changes_ ABSL_GUARDED_BY(writer_){*journal_};
  std::atomic<bool> scanned_ = false;
};

}  // namespace rowbank::server
