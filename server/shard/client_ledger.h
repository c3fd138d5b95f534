// What makes a write apply exactly once on one shard.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog/journal.h"
#include "storage/batch.h"
#include "server/catalog/stored.pb.h"

namespace rowbank::server {

struct LedgerLimits {
  absl::Duration max_idle = absl::Hours(7 * 24);
  // Past this many, the quarter that has been idle longest expires.
  int64_t max_clients = 65'536;
};

// Keeps, for each client, which parts of its recent writes have applied. A record is a value in
// the store like any row: it is written in the same batch as the rows that it speaks of, and is
// cached, checkpointed and evicted with them.
//
// Only the store's writer may call it, except where it says otherwise.
class ClientLedger {
 public:
  // How many of a client's latest sequences are remembered, unless it asks for fewer.
  static constexpr uint64_t kWindow = 64;

  // One part's passage through the ledger.
  class Entry {
   public:
    // If so, the part must be acknowledged and not applied.
    bool is_repeat() const;
    // Of all parts of the write so far. The shard adds this part's.
    bool has_rejections() const { return record_.writes(write_index_).has_rejections(); }
    v1::Rejections& rejections() { return *write().mutable_rejections(); }
    // Notes what a snapshot needs to tell whether all of the write has applied, and to what.
    void Describe(const v1::WritePartsRequest& request);

   private:
    friend class ClientLedger;
    stored::Client::Write& write() { return *record_.mutable_writes(write_index_); }

    uint64_t client_ = 0;
    uint32_t part_ = 0;
    bool is_new_client_ = false;
    int write_index_ = 0;
    stored::Client record_;
  };

  using Visitor = absl::FunctionRef<void(uint64_t client, const stored::Client&)>;

  ClientLedger(Journal& journal, const LedgerLimits& limits)
      : journal_(journal), store_(journal.store()), limits_(limits) {}

  absl::Status Load();

  // Aborted if the shard has forgotten what would tell a repeat from a new write.
  absl::StatusOr<Entry> Admit(const v1::WriteStamp& stamp, const v1::Part& part, absl::Time now);
  // Adds to `batch` that the part has applied. Call Committed once the batch is.
  void Record(Entry& entry, storage::Batch& batch) const;
  void Committed(const Entry& entry);

  // For any thread. The first visits a client's record, if it has one; the second, once each, those
  // of the clients that have written since then.
  absl::Status Visit(uint64_t client, Visitor visit) const;
  absl::Status VisitRecent(absl::Time since, Visitor visit) const;

  // These two may be called from any thread. The second reads the last checkpoint, and returns the
  // clients that have been idle for too long or are too many.
  bool IsCrowded() const { return count_ > limits_.max_clients; }
  absl::StatusOr<std::vector<uint64_t>> FindIdle(absl::Time now, int64_t& idle_since) const;
  // Forgets those of `clients` that have not written after `idle_since`.
  absl::Status Expire(std::span<const uint64_t> clients, int64_t idle_since);

 private:
  Journal& journal_;
  storage::Store& store_;
  const LedgerLimits limits_;
  std::atomic<int64_t> count_ = 0;
  int64_t forgotten_until_ = 0;
};

}  // namespace rowbank::server
