#include "server/shard/staged_writes.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/kill_point.h"
#include "core/namespaces.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "server/catalog/quota.h"
#include "server/rows/expiry.h"
#include "server/rows/optimizer.h"
#include "server/rows/row_format.h"
#include "server/rows/table_values.h"
#include "server/shard/locked_writer.h"

namespace rowbank::server {
namespace {

absl::Status CheckNewRows(const ShardTable& table, const SparseRows& rows) {
  std::span<const int32_t> rest = rows.columns;
  for (size_t i = 0; i < rows.ids.size(); ++i) {
    const std::span<const int32_t> columns = rest.first(rows.lengths[i]);
    rest = rest.subspan(columns.size());
    if ((i > 0 && rows.ids[i] <= rows.ids[i - 1]) || columns.empty() || columns.front() < 0 ||
        columns.back() >= table.spec.dim ||
        std::ranges::adjacent_find(columns, std::greater_equal()) != columns.end()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "row %d is out of order, or its columns do not rise within the shape", rows.ids[i]));
    }
  }
  return CheckFinite(rows.values);
}

}  // namespace

absl::Status CheckStaged(const ShardTable& table) {
  RB_RETURN_IF_ERROR(table.CheckNotDropped());
  if (table.is_staged()) return absl::OkStatus();
  return table.Annotate(absl::FailedPreconditionError("it is not a draft"));
}

absl::Status StageSparseRows(Shard& shard, const v1::TableRef& ref, const SparseRows& rows) {
  RB_ASSIGN_OR_RETURN(const auto staged, shard.catalog().Find(ref, wire::CheckSparse));
  RB_RETURN_IF_ERROR(shard.CheckIds(*staged, rows.ids));
  RB_RETURN_IF_ERROR(staged->Annotate(CheckNewRows(*staged, rows)));

  const Optimizer& optimizer = staged->spec.optimizer;
  const SparseLayout layout(optimizer);
  const RowHeader header = {.write_time = static_cast<uint32_t>(absl::ToUnixSeconds(shard.now()))};
  storage::Batch batch(BatchBytes(*staged, 2 * rows.ids.size() + 1, rows.values.size()) +
                       rows.columns.size_bytes() * 65 / 64);
  std::vector<float> floats;
  for (size_t i = 0, start = 0; i < rows.ids.size(); start += rows.lengths[i++]) {
    const size_t length = rows.lengths[i];
    floats.resize(layout.Floats(length));
    std::copy_n(&rows.values[start], length, floats.data());
    InitializeState(optimizer, static_cast<int>(length), floats.data() + length);
    PutNewRow(*staged, rows.ids[i], rows.columns.subspan(start, length), header, floats, batch);
  }
  return StageSparseBatch(shard, *staged, rows.ids, 0, batch);
}

absl::Status StageSparseBatch(Shard& shard, ShardTable& staged, std::span<const int64_t> ids,
                              int64_t step, storage::Batch& batch) {
  LockedWriter writer(shard);
  RB_RETURN_IF_ERROR(CheckStaged(staged));
  std::vector<uint32_t> lengths(ids.size());
  RB_RETURN_IF_ERROR(ReadLengths(shard.store(), staged, ids, lengths.data()));
  const int64_t rows = staged.rows_stored + std::ranges::count(lengths, 0);
  RB_RETURN_IF_ERROR(writer.LogAndCommit(batch, {staged, rows, step}));
  KillPoint("sparse.filled");
  return absl::OkStatus();
}

absl::Status StageValues(Shard& shard, const v1::TableRef& ref, std::span<const wire::Value> values,
                         int64_t step, absl::Time saved) {
  RB_ASSIGN_OR_RETURN(const auto table, shard.catalog().Find(ref));
  if (step != 0) RB_RETURN_IF_ERROR(wire::CheckStep(step));
  size_t bytes = 64;
  for (const wire::Value& value : values) bytes += storage::Batch::EntryBytes(value.bytes.size());
  storage::Batch batch(bytes);
  std::vector<storage::Key> keys;
  keys.reserve(values.size());
  int64_t rows = 0;
  uint32_t last_write = 0;
  for (const auto& [at, value] : values) {
    const storage::Key key = {table->generation, storage::Kind{at.kind}, at.id, at.chunk};
    if (ShardOf(key.id, shard.shard_count()) != shard.index() ||
        (!keys.empty() && key <= keys.back())) {
      return absl::InvalidArgumentError(
          absl::StrFormat("table %s: row %d is out of order, or does not belong to shard %d",
                          Quoted(table->name()), key.id, shard.index()));
    }
    RB_ASSIGN_OR_RETURN(const int added, CheckValue(*table, key, value));
    rows += added;
    if (key.kind == storage::Kind::kRow) {
      last_write = std::max(last_write, Expiry::HeaderOf(&value.front()).write_time);
    }
    keys.push_back(key);
    batch.Put(key, value);
  }

  LockedWriter writer(shard);
  RB_RETURN_IF_ERROR(table->CheckNotDropped());
  // A repeat that comes late must not undo the training since.
  if (!table->is_staged()) {
    return absl::FailedPreconditionError("table " + Quoted(table->name()) + " is not a draft");
  }
  RB_RETURN_IF_ERROR(
      shard.store().Read(keys, 0, [&](size_t i, std::optional<std::string_view> old) {
        if (old) rows -= CheckValue(*table, keys[i], *old).value_or(0);
      }));
  if (rows > RoomForRows(shard.catalog(), *table, shard.shard_count())) {
    return wire::OverQuotaError(NamespaceName(table->ns),
                                "there is no room for these rows with their optimizer's state");
  }
  TableUpdate update = {*table, table->rows_stored + rows, step};
  if (table->spec.expire_after_seconds > 0 && !values.empty()) {
    absl::Time time = absl::FromUnixSeconds(last_write);
    // In 0.1.0 a frozen table went on ageing, so the time of its backup says nothing.
    if (!table->spec.frozen) time = std::max(time, saved);
    update.loaded_time = table->clock_loaded ? std::max(time, table->Time(shard.moment())) : time;
  }
  RB_RETURN_IF_ERROR(writer.LogAndCommit(batch, update));
  KillPoint("restore.loaded");
  return absl::OkStatus();
}

// A staged table never comes back once it is gone. So while the holder exists, nothing has been
// written to the table since the holder first took hold of it.
absl::Status HoldTable(Shard& shard, LockedWriter& writer, ShardTable& table,
                       const v1::TableRef& holder, uint64_t successor) {
  RB_RETURN_IF_ERROR(table.CheckNotDropped());
  const absl::StatusOr<std::shared_ptr<ShardTable>> staged = shard.catalog().Find(holder);
  if (!staged.ok() || !(*staged)->is_staged()) {
    return table.Annotate(absl::FailedPreconditionError(
        "its replacement was given up, because a server restarted or this client "
        "fell silent, and nothing has changed: try again"));
  }
  RB_RETURN_IF_ERROR(shard.catalog().CheckNotHeld(table, holder.id(), successor));
  const uint64_t held_by = successor != 0 ? successor : holder.id();
  if (held_by == table.held_by) return absl::OkStatus();
  storage::Batch batch;
  return writer.LogAndCommit(batch, {table, table.rows_stored, table.step, held_by});
}

}  // namespace rowbank::server
