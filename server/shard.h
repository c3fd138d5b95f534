// The rules of one shard.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog.h"
#include "server/client_ledger.h"
#include "storage/store.h"

namespace rowbank::server {

struct ShardOptions {
  int index = 0;
  int count = 1;  // Of the cluster's shards.
  // Every write is on disk before it is acknowledged.
  bool sync = false;
  LedgerLimits ledger = {};
  std::function<absl::Time()> clock = absl::Now;
};

// A part's tensors: the ids of its segments, one after another, and likewise their rows.
struct PartData {
  std::span<const int64_t> ids;
  std::span<const float> values;
};

struct ScanPage {
  std::vector<int64_t> ids;
  std::vector<float> values;
};

// Holds its part of every table. It trusts no request: it checks a part, computes the resulting
// rows into one batch, logs that, commits it, and answers. Writes go one at a time, and reads go
// on beside them. Thread-safe.
class Shard {
 public:
  static absl::StatusOr<std::unique_ptr<Shard>> Open(std::unique_ptr<storage::Store> store,
                                                     ShardOptions options);

  // Writes one row for each id to `out`.
  absl::Status Read(const v1::TableRef& table, std::span<const int64_t> ids, float* out);

  // `part` is one of the request's. Its segments name tables of the request, and `data` has the
  // sizes that they and those tables' dimensions give.
  v1::PartResult Write(const v1::WritePartsRequest& request, const v1::Part& part,
                       const PartData& data);

  // The next stored rows, by id. The first page checkpoints the store.
  absl::StatusOr<ScanPage> Scan(const v1::TableRef& table, std::optional<int64_t> after_id);

  const Catalog& catalog() const { return catalog_; }
  absl::Status ChangeCatalog(const v1::CatalogChange& change);

  // Forgets the clients that are past the ledger's limits.
  absl::Status ExpireClients();
  bool IsCrowded() const { return ledger_.IsCrowded(); }

  storage::Store& store() { return *store_; }

 private:
  using Tables = std::vector<std::shared_ptr<ShardTable>>;

  Shard(std::unique_ptr<storage::Store> store, ShardOptions options);

  absl::Status CheckIds(const ShardTable& table, std::span<const int64_t> ids) const;
  absl::Status CheckSegment(const ShardTable& table, v1::WriteKind kind,
                            const v1::TableWrite& settings, const PartData& data) const;
  // Returns every table of the request.
  absl::StatusOr<Tables> CheckPart(const v1::WritePartsRequest& request, const v1::Part& part,
                                   const PartData& data) const;
  absl::Status Apply(const v1::WritePartsRequest& request, const v1::Part& part,
                     const PartData& data, v1::PartResult& result);
  absl::Status Commit(const v1::WritePartsRequest& request, const v1::Part& part,
                      const PartData& data, const Tables& tables, ClientLedger::Entry& entry)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);

  const ShardOptions options_;
  const std::unique_ptr<storage::Store> store_;
  absl::Mutex writer_;  // Its holder is the store's one writer.
  Catalog catalog_;
  ClientLedger ledger_;
};

}  // namespace rowbank::server
