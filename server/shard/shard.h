// The rules of one shard.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog/catalog.h"
#include "server/shard/change_log.h"
#include "server/shard/client_ledger.h"
#include "server/rows/sparse_rows.h"
#include "server/shard/write_gate.h"
#include "storage/store.h"

namespace rowbank::v1 {
class ChangePage;
class ChangePageRequest;
}  // namespace rowbank::v1

namespace rowbank::wire {
struct Value;
}  // namespace rowbank::wire

namespace rowbank::server {

struct ShardOptions {
  int index = 0;
  int count = 1;  // Of the cluster's shards.
  // Every write is on disk before it is acknowledged.
  bool sync = false;
  // Drafts up to this generation may have lost rows. With one copy, any restart can do that.
  uint32_t stranded_through = UINT32_MAX;
  LedgerLimits ledger = {};
  std::function<absl::Time()> clock = absl::Now;
};

// A part's tensors: the ids of its segments, one after another, and likewise their rows.
struct PartData {
  std::span<const int64_t> ids;
  std::span<const float> values;
  // For a part of a sparse variable, which has one segment: the entries of each row.
  std::optional<std::span<const uint32_t>> lengths = {};
};

struct ScanPage {
  std::vector<int64_t> ids;
  std::vector<float> values;
  v1::KeyList keys;  // In a table of string keys.
};

// Holds its part of every table. It trusts no request: it checks a part, computes the resulting
// rows into one batch, logs that, commits it, and answers. Writes go one at a time, and reads go
// on beside them. Thread-safe.
class Shard {
 public:
  static absl::StatusOr<std::unique_ptr<Shard>> Open(std::shared_ptr<Journal> journal,
                                                     ShardOptions options);
  // For a shard that has one copy.
  static absl::StatusOr<std::unique_ptr<Shard>> Open(std::shared_ptr<storage::Store> store,
                                                     ShardOptions options) {
    return Open(std::make_shared<Journal>(std::move(store)), std::move(options));
  }

  // Writes one row of `dtype` for each id to `out`, and pads them to a multiple of 4 bytes. If
  // the ids came in a segment with keys, it refuses a row that is stored under another.
  absl::Status Read(const v1::TableRef& table, std::span<const int64_t> ids, void* out,
                    Dtype dtype = Dtype::kFloat32,
                    const v1::Segment& segment = v1::Segment::default_instance());

  // `part` is one of the request's. Its segments name tables of the request, and `data` has the
  // sizes that they and those tables' dimensions give.
  v1::PartResult Write(const v1::WritePartsRequest& request, const v1::Part& part,
                       const PartData& data);

  // The next stored rows, by id. The first page checkpoints the store, if it can.
  absl::StatusOr<ScanPage> Scan(const v1::TableRef& table, std::optional<int64_t> after_id);

  // Call it for each page of a scan that reads the last checkpoint. One that began in an earlier
  // process, or on another server, may have begun after that.
  void PrepareScan(bool first_page);

  // Refuses an id that lies outside the table, or in another shard.
  absl::Status CheckIds(const ShardTable& table, std::span<const int64_t> ids) const;

  // The calls of sparse_shards.proto, in shard_sparse.cc. `rows` has the sizes that its lengths
  // give. ReadEntries writes four bytes for each entry to `out`.
  absl::Status ReadEntries(const v1::TableRef& table, v1::EntryField field, const SparseRows& rows,
                           char* out);
  absl::StatusOr<PatternPage> ScanPattern(const v1::TableRef& table,
                                          std::optional<int64_t> after_id);
  absl::Status FillDraft(const v1::TableRef& draft, const SparseRows& rows);
  absl::StatusOr<v1::PruneShardResponse> Prune(const v1::PruneShardRequest& request);

  const Catalog& catalog() const { return catalog_; }
  absl::Status ChangeCatalog(const v1::CatalogChange& change);

  // Sets the gate, and visits the records of the clients that the survey is about.
  absl::Status Survey(const v1::SurveyRequest& request, ClientLedger::Visitor visit);
  // Cuts the store, if the gate has stayed closed for this snapshot, and opens it.
  absl::Status Cut(uint64_t snapshot);
  // Checks stored values, whose keys ascend, and writes them into a draft, whose step it sets.
  absl::Status Load(const v1::TableRef& draft, std::span<const wire::Value> values, int64_t step);

  // Deletes the rows among these, which are distinct, that are still past their age, and returns
  // how many.
  absl::StatusOr<int64_t> Expire(ShardTable& table, std::span<const int64_t> ids);

  // The call of change_shards.proto, in shard_changes.cc. It may wait for the disk, but holds up no
  // write meanwhile.
  absl::StatusOr<v1::ChangePage> ReadChangePage(const v1::ChangePageRequest& request);
  // Deletes the lists of changes that are past their time. One thread at a time.
  absl::Status TrimChanges();

  // Forgets the clients that are past the ledger's limits.
  absl::Status ExpireClients();
  bool IsCrowded() const { return ledger_.IsCrowded(); }

  int index() const { return options_.index; }
  absl::Time now() const { return options_.clock(); }
  storage::Store& store() { return *store_; }
  Journal& journal() { return *journal_; }

 private:
  using Tables = std::vector<std::shared_ptr<ShardTable>>;
  // What a batch makes of a table's counts.
  struct NewCounts {
    ShardTable* table;
    int64_t rows_stored;
    int64_t step;
  };

  Shard(std::shared_ptr<Journal> journal, ShardOptions options);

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
  // Every change to the rows of a published table ends here.
  absl::Status CommitRows(storage::Batch& batch, std::span<const NewCounts> counts)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  // Lets in the rest of a write that began before the freeze.
  static absl::Status CheckNotFrozen(const v1::WriteStamp& stamp, const Tables& tables);

  absl::StatusOr<std::shared_ptr<ShardTable>> FindSparse(const v1::TableRef& ref) const;
  absl::Status CheckSparsePart(const v1::WritePartsRequest& request, const v1::Part& part,
                               const PartData& data, const Tables& tables) const;
  // Unavailable while a prune holds one of the tables.
  absl::Status CheckNotHeld(const Tables& tables) ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  absl::Status Hold(ShardTable& table, const v1::PruneShardRequest& request);
  // Commits `batch`, which has the rows `ids` of a draft. A repeat changes nothing.
  absl::Status CommitToDraft(ShardTable& draft, std::span<const int64_t> ids, int64_t step,
                             storage::Batch& batch);

  const ShardOptions options_;
  const std::shared_ptr<Journal> journal_;
  storage::Store* const store_;
  absl::Mutex writer_;  // Its holder is the store's one writer.
  Catalog catalog_;
  ClientLedger ledger_;
  WriteGate gate_ ABSL_GUARDED_BY(writer_);
  ChangeLog changes_ ABSL_GUARDED_BY(writer_);
  std::atomic<bool> scanned_ = false;
};

}  // namespace rowbank::server
