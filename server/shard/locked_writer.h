#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// A table's stored::TableState as it will be once a batch is committed.
struct TableUpdate {
  ShardTable& table;
  int64_t rows_stored;
  int64_t step;
  uint64_t held_by = table.held_by;
  bool marked = table.marked;
  std::optional<absl::Time> loaded_time = {};  // Sets the clock of a staged table.
};

// When a batch reaches the disk, on a server that syncs.
enum class Durability { kSynced, kSyncedLater, kUnsynced };

// Holds a shard's writer lock for as long as it lives, and gives access to what that lock guards.
// Pushes, prunes, restores, snapshots and expiry all change a shard through one of these. Only the
// thread that made it may use it, and that thread must not make a second one for the same shard.
class LockedWriter {
 public:
  explicit LockedWriter(Shard& shard) : shard_(shard), lock_(&shard.writer_) {}

  // Adds the tables' new states and their lists of changes to `batch`, appends it to the log of
  // every in-sync replica, and commits it. Every change to a table's rows ends here.
  absl::Status LogAndCommit(storage::Batch& batch, std::span<const TableUpdate> updates,
                            Durability durability = Durability::kSynced);
  absl::Status LogAndCommit(storage::Batch& batch, const TableUpdate& update) {
    return LogAndCommit(batch, std::span(&update, 1));
  }

  ClientLedger& ledger() { return shard_.ledger_; }
  WriteGate& gate() ABSL_NO_THREAD_SAFETY_ANALYSIS { return shard_.gate_; }
  ChangeLog& changes() ABSL_NO_THREAD_SAFETY_ANALYSIS { return shard_.changes_; }

 private:
  Shard& shard_;
  const absl::MutexLock lock_;
};

}  // namespace rowbank::server
