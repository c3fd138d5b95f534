// Makes each write apply exactly once on one shard.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/v1/shards.pb.h"
#include "server/catalog/journal.h"
#include "server/catalog/stored.pb.h"
#include "storage/batch.h"

namespace rowbank::server {

struct LedgerLimits {
  absl::Duration max_idle = absl::Hours(7 * 24);
  // Past this many, the quarter that has been idle longest expires.
  int64_t max_clients = 65'536;
};

// Keeps, for each client, which parts of its recent writes have applied. A record is a value in
// the store like any row: it is written in the same batch as the rows that it covers, and is
// cached, checkpointed and evicted with them.
//
// Any thread may call the const methods. Only the shard's writer may call the others.
class ClientLedger {
 public:
  // How many of a client's latest sequences are remembered, unless it asks for fewer.
  static constexpr uint64_t kWindow = 64;

  // A client's record, loaded for one part of one of its writes.
  class Entry {
   public:
    // A repeat must be acknowledged, but not applied again.
    bool is_repeat() const;
    // The rejections cover all parts of the write so far. The caller adds those of this part.
    bool has_rejections() const { return record_.writes(write_index_).has_rejections(); }
    v1::Rejections& rejections() { return *write().mutable_rejections(); }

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

  // Loads the client's record. Returns Aborted if it no longer tells a repeat from a new write.
  absl::StatusOr<Entry> Admit(const v1::WriteStamp& stamp, const v1::Part& part, absl::Time now);
  // Adds the record to `batch`, with the part marked as applied. Call Committed after the commit.
  void Record(const v1::WritePartsRequest& request, Entry& entry, storage::Batch& batch);
  void Committed(const Entry& entry);

  // Visits a client's record, if it has one.
  absl::Status Visit(uint64_t client, Visitor visit) const;
  // Visits, once each, the records of the clients that have written since that time.
  absl::Status VisitRecent(absl::Time since, Visitor visit) const;

  bool IsCrowded() const { return count_ > limits_.max_clients; }
  // Reads the last checkpoint, and returns the clients that are past the limits. It sets
  // `idle_since` to the time that none of them has written after.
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
