#include "server/catalog/journal.h"

#include "core/kill_point.h"
#include "core/status.h"
#include "proto/protocol.h"
#include "server/catalog/history.h"
#include "server/catalog/snapshot_files.h"
#include "server/catalog/stored.h"

namespace rowbank::server {

absl::StatusOr<storage::LogCursor> Journal::AppendToStore(storage::Batch& batch,
                                                          const storage::WriteOptions& options) {
  const bool is_marker = batch.count() == 0;
  if (term_tag_ != 0 && !is_marker) return store_->Append(batch, options);
  RB_ASSIGN_OR_RETURN(v1::History history, ReadHistory(*store_));
  if (term_tag_ == 0) BeginTerm(history, options.epoch != 0 ? options.epoch : LastEpoch(history));
  history.set_position(history.position() + 1);
  if (!is_marker) history.set_last_write(history.position());
  Put(batch, kHistoryKey, history);
  absl::StatusOr<storage::LogCursor> cursor = store_->Append(batch, options);
  if (cursor.ok()) {
    term_tag_ = history.terms().rbegin()->tag();
  } else {
    batch.UndoPut();
  }
  return cursor;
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
  return store_->at_risk_since() == absl::InfiniteFuture() ? store_->failure() : store_->Sync();
}

v1::HistoryPoint Journal::LastCommit() const {
  v1::HistoryPoint point;
  point.set_position(store_->committed().position);
  point.set_tag(term_tag_);
  return point;
}

absl::Status Journal::CheckHas(
    const google::protobuf::RepeatedPtrField<v1::HistoryPoint>& points) const {
  for (const v1::HistoryPoint& point : points) {
    if (point.tag() == term_tag_) continue;
    RB_ASSIGN_OR_RETURN(const v1::History history, ReadHistory(*store_));
    if (!Includes(history, point)) return wire::LostWritesError();
  }
  return absl::OkStatus();
}

absl::Status Journal::Cut(uint64_t snapshot) {
  return store_->checkpointer().Cut(SnapshotPath(*store_, snapshot));
}

absl::Status Journal::FinishCut(uint64_t snapshot, std::span<const uint32_t> trim_to) {
  RB_RETURN_IF_ERROR(store_->checkpointer().FinishCut(SnapshotPath(*store_, snapshot)));
  return TrimSnapshot(*store_, snapshot, trim_to);
}

absl::Status Journal::RemoveSnapshot(uint64_t snapshot) {
  return RemoveSnapshotFiles(*store_, snapshot);
}

}  // namespace rowbank::server
