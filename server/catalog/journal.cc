#include "server/catalog/journal.h"

#include "core/kill_point.h"
#include "core/status.h"
#include "server/catalog/snapshot_files.h"

namespace rowbank::server {

absl::StatusOr<storage::LogCursor> Journal::Append(storage::Batch& batch,
                                                   const storage::WriteOptions& options) {
  return store_->Append(batch, options);
}

void Journal::Commit(const storage::Batch& batch, const storage::LogCursor& cursor) {
  store_->Commit(batch, cursor);
}

absl::Status Journal::Write(storage::Batch& batch, const storage::WriteOptions& options) {
  KillPoint("append.computed");
  RB_ASSIGN_OR_RETURN(const storage::LogCursor cursor, Append(batch, options));
  KillPoint("append.logged");
  Commit(batch, cursor);
  KillPoint("append.committed");
  return absl::OkStatus();
}

absl::Status Journal::Sync() {
  storage::RedoLog& log = store_->log();
  return log.at_risk_since() == absl::InfiniteFuture() ? log.failure() : log.Sync();
}

absl::Status Journal::Cut(uint64_t snapshot) {
  return store_->Cut(SnapshotPath(*store_, snapshot));
}

absl::Status Journal::FinishCut(uint64_t snapshot) {
  return store_->FinishCut(SnapshotPath(*store_, snapshot));
}

absl::Status Journal::RemoveSnapshot(uint64_t snapshot) {
  return RemoveSnapshotFiles(*store_, snapshot);
}

}  // namespace rowbank::server
