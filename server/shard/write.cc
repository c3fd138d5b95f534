#include "server/shard/write.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "core/float_mode.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/catalog/quota.h"
#include "server/rows/row_format.h"
#include "server/shard/locked_writer.h"

namespace rowbank::server {
namespace {

constexpr int kMaxRejectedRowsNamed = 8;

// Every part of a push has the same settings, and often every table too.
absl::StatusOr<Optimizer> ParseOnce(const v1::Optimizer& message) {
  thread_local std::string last_bytes;
  thread_local absl::StatusOr<Optimizer> last = wire::FromProto(v1::Optimizer());
  if (std::string bytes = message.SerializeAsString(); bytes != last_bytes) {
    last = wire::FromProto(message);
    last_bytes = std::move(bytes);
  }
  return last;
}

// Also reads the push's own optimizer into `changes`.
absl::Status TakeSettings(RowChanges& changes) {
  const bool is_push = changes.kind == v1::WRITE_KIND_PUSH;
  const v1::TableWrite& settings = changes.settings;
  if (is_push || settings.step() != 0) RB_RETURN_IF_ERROR(wire::CheckStep(settings.step()));
  if (is_push && settings.has_optimizer()) {
    RB_ASSIGN_OR_RETURN(const Optimizer own, ParseOnce(settings.optimizer()));
    RB_RETURN_IF_ERROR(ValidatePushSettings(changes.table.spec.optimizer, own));
    changes.optimizer = own;
  }
  if (!is_push || !settings.has_lr()) return absl::OkStatus();
  return ValidateLearningRate(changes.table.spec.optimizer, settings.lr());
}

absl::Status CheckDistinct(const ShardTable& table, std::span<const int64_t> ids) {
  absl::flat_hash_set<int64_t> seen;
  const bool rising = std::ranges::adjacent_find(ids, std::greater_equal()) == ids.end();
  if (!rising) seen.reserve(ids.size());
  for (const int64_t id : ids) {
    if (id == table.spec.padding_id || (!rising && !seen.insert(id).second)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("id %d is the padding id, or comes twice in one part", id));
    }
  }
  return absl::OkStatus();
}

// Records the rows that were skipped, so that a repeat of the write reports the same ones.
void RecordSkipped(uint32_t table, const ChangedRows& changed, v1::Rejections& rejections) {
  if (changed.collisions.count() > 0) {
    v1::Collisions& collisions = *rejections.mutable_collisions();
    const int64_t count = collisions.count() + changed.collisions.count();
    collisions = changed.collisions;
    collisions.set_table(table);
    collisions.set_count(count);
  }
  rejections.set_over_quota(rejections.over_quota() + changed.over_quota);
  rejections.set_count(rejections.count() + std::ssize(changed.rejected));
  for (const int64_t id : changed.rejected) {
    if (rejections.rows_size() == kMaxRejectedRowsNamed) break;
    v1::Rejections::Row& row = *rejections.add_rows();
    row.set_table(table);
    row.set_id(id);
  }
}

// One part of a write, on its way through a shard.
class PartWrite {
 public:
  PartWrite(Shard& shard, const v1::WritePartsRequest& request, const v1::Part& part)
      : shard_(shard), request_(request), part_(part) {}

  absl::Status Run(const PartData& data, v1::PartResult& result) {
    RB_RETURN_IF_ERROR(shard_.journal().CheckHas(part_.unsynced()));
    RB_RETURN_IF_ERROR(Check(data));
    LockedWriter writer(shard_);
    for (const auto& table : tables_) RB_RETURN_IF_ERROR(table->CheckNotDropped());
    absl::Status status = ApplyOnce(writer, result);
    if (!status.ok()) {
      result.set_outcome_unknown(absl::IsAborted(status) || !shard_.store().failure().ok());
    }
    return status;
  }

 private:
  struct Segment {
    const RowFormat& format;
    RowChanges changes;
  };

  absl::Status ApplyOnce(LockedWriter& writer, v1::PartResult& result) {
    RB_ASSIGN_OR_RETURN(ClientLedger::Entry entry,
                        writer.ledger().Admit(request_.stamp(), part_, shard_.now()));
    if (!entry.is_repeat()) {
      const Moment now = shard_.moment();
      RB_RETURN_IF_ERROR(Admit(writer, now.steady));
      storage::Batch batch(EstimateBatchBytes());
      RB_ASSIGN_OR_RETURN(const std::vector<TableUpdate> updates, Compute(now, entry, batch));
      writer.ledger().Record(request_, entry, batch);
      const bool later = request_.sync_later() && shard_.syncs() && on_one_release_;
      RB_RETURN_IF_ERROR(writer.LogAndCommit(
          batch, updates, later ? Durability::kSyncedLater : Durability::kSynced));
      writer.ledger().Committed(entry);
      if (later) *result.mutable_unsynced() = shard_.journal().LastCommit();
    } else if (request_.sync_later() && shard_.syncs()) {
      // Which record had the part is no longer known, so the client could not ask about it.
      RB_RETURN_IF_ERROR(shard_.journal().Sync());
    }
    if (entry.has_rejections()) *result.mutable_rejections() = entry.rejections();
    for (const Segment& segment : segments_) {
      const ShardTable& table = segment.changes.table;
      if (table.live()->expire_after_steps > 0) result.add_expiring_by_steps(result.steps_size());
      result.add_steps(table.step);
    }
    return absl::OkStatus();
  }

  // Finds the tables, splits the part into segments, and refuses whatever is invalid. It needs no
  // lock, so other writes go on meanwhile.
  absl::Status Check(PartData rest) {
    if (request_.kind() == v1::WRITE_KIND_UNSPECIFIED || !v1::WriteKind_IsValid(request_.kind())) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%d is not a kind of write", static_cast<int>(request_.kind())));
    }
    for (const v1::TableWrite& table : request_.tables()) {
      RB_ASSIGN_OR_RETURN(tables_.emplace_back(), shard_.catalog().FindUnderAnyName(table.table()));
    }
    absl::flat_hash_set<uint32_t> seen;
    size_t weight = 0;
    for (const v1::Segment& segment : part_.segments()) {
      const int index = static_cast<int>(segment.table());
      const ShardTable& table = *tables_[index];
      const RowFormat& format = RowFormat::Of(table);
      RowChanges changes = {table, request_.kind(), request_.tables(index), segment};
      changes.may_log_gradients = on_one_release_;
      RB_ASSIGN_OR_RETURN(changes.rows, format.Take(changes, rest));
      weight += format.Weight(changes);
      if (weight > wire::kMaxPartWeight) return wire::TooHeavyError("part", wire::kMaxPartWeight);
      if (!seen.insert(table.generation).second) {
        return table.Annotate(absl::InvalidArgumentError("it has two segments in one part"));
      }
      RB_RETURN_IF_ERROR(table.Annotate(TakeSettings(changes)));
      RB_RETURN_IF_ERROR(shard_.CheckIds(table, changes.rows.ids));
      RB_RETURN_IF_ERROR(table.Annotate(CheckDistinct(table, changes.rows.ids)));
      RB_RETURN_IF_ERROR(table.Annotate(format.Check(changes)));
      segments_.push_back({format, changes});
    }
    return absl::OkStatus();
  }

  // Refuses the part if one of its tables is frozen, renamed or being replaced, or a snapshot is
  // being cut.
  absl::Status Admit(LockedWriter& writer, absl::Time now) {
    // A write that began before a rename may always finish.
    for (int i = 0; i < request_.tables_size() && !request_.stamp().begun(); ++i) {
      RB_RETURN_IF_ERROR(tables_[i]->CheckName(request_.tables(i).table().name()));
    }
    for (const std::shared_ptr<ShardTable>& table : tables_) {
      // A write that began before the freeze may finish, until the freeze has settled.
      const bool may_finish = request_.stamp().begun() && table->settling;
      if (!may_finish && table->live()->frozen && !table->is_staged()) {
        return wire::FrozenError(table->name());
      }
    }
    for (const std::shared_ptr<ShardTable>& table : tables_) {
      if (table->held_by == 0) continue;
      RB_RETURN_IF_ERROR(shard_.catalog().CheckNotHeld(*table));
      table->held_by = 0;
    }
    return writer.gate().Admit(request_.stamp(), now);
  }

  size_t EstimateBatchBytes() const {
    size_t bytes = 256 + 4 * tables_.size();
    for (const auto& [format, changes] : segments_) {
      bytes += 48 + format.BatchBytes(changes) + ChangeLog::BatchBytes(changes.rows.ids.size());
    }
    return bytes;
  }

  // Adds the resulting rows to `batch`. Nothing is visible to readers yet.
  absl::StatusOr<std::vector<TableUpdate>> Compute(const Moment& now, ClientLedger::Entry& entry,
                                                   storage::Batch& batch) {
    const DefaultFloatMode mode;
    std::vector<TableUpdate> updates;
    int64_t added_bytes = 0;
    for (auto& [format, changes] : segments_) {
      changes.room =
          RoomForRows(shard_.catalog(), changes.table, shard_.shard_count(), added_bytes);
      RB_ASSIGN_OR_RETURN(const ChangedRows changed,
                          format.Compute(shard_.store(), changes, changes.table.Time(now), batch));
      const uint32_t index = changes.segment.table();
      if (changed.collisions.count() > 0 || changed.over_quota > 0 || !changed.rejected.empty()) {
        RecordSkipped(index, changed, entry.rejections());
      }
      ShardTable& table = *tables_[index];
      added_bytes += changed.added * static_cast<int64_t>(table.layout.stored_bytes());
      updates.push_back({table, table.rows_stored + changed.added, changed.step});
      updates.back().marked |= changes.settings.marks_table();
    }
    return updates;
  }

  Shard& shard_;
  const v1::WritePartsRequest& request_;
  const v1::Part& part_;
  const bool on_one_release_ = shard_.journal().IsOnOneRelease();
  std::vector<std::shared_ptr<ShardTable>> tables_;  // Every table of the request, in its order.
  std::vector<Segment> segments_;
};

}  // namespace

v1::PartResult WritePart(Shard& shard, const v1::WritePartsRequest& request, const v1::Part& part,
                         const PartData& data) {
  v1::PartResult result;
  const absl::Status status = PartWrite(shard, request, part).Run(data, result);
  result.set_code(static_cast<int>(status.code()));
  result.set_closed(wire::IsMarkedClosed(status));
  result.set_lost_writes(wire::IsLostWrites(status));
  if (!status.ok()) result.set_message(Printable(std::string(status.message())));
  return result;
}

}  // namespace rowbank::server
