// A shard's part in taking a snapshot and in restoring one.
#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "proto/values.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/shard/shard.h"
#include "server/catalog/stored.h"
#include "server/rows/table_values.h"

namespace rowbank::server {
namespace {

// A write that stopped half way longer ago than this is no longer reported.
constexpr absl::Duration kSurveyedAge = absl::Hours(24);

}  // namespace

absl::Status Shard::Survey(const v1::SurveyRequest& request, ClientLedger::Visitor visit) {
  {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(gate_.Set(request, options_.clock()));
    if (request.gate() != v1::SurveyRequest::GATE_BEGIN) {
      for (const uint64_t client : gate_.noted()) RB_RETURN_IF_ERROR(ledger_.Visit(client, visit));
      return absl::OkStatus();
    }
  }
  return ledger_.VisitRecent(options_.clock() - kSurveyedAge, visit);
}

absl::Status Shard::Cut(uint64_t snapshot) {
  const absl::MutexLock lock(&writer_);
  RB_RETURN_IF_ERROR(gate_.EndForCut(snapshot, options_.clock()));
  return journal_->Cut(snapshot);
}

absl::Status Shard::Load(const v1::TableRef& draft, std::span<const wire::Value> values,
                         int64_t step) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, catalog_.Find(draft));
  if (step != 0) RB_RETURN_IF_ERROR(wire::CheckStep(step));
  size_t bytes = 64;
  for (const wire::Value& value : values) bytes += storage::Batch::EntryBytes(value.bytes.size());
  storage::Batch batch(bytes);
  std::vector<storage::Key> keys;
  keys.reserve(values.size());
  int64_t rows = 0;
  for (const auto& [at, value] : values) {
    const storage::Key key = {table->generation, storage::Kind{at.kind}, at.id, at.chunk};
    if (ShardOf(key.id, options_.count) != options_.index ||
        (!keys.empty() && key <= keys.back())) {
      return absl::InvalidArgumentError(
          absl::StrFormat("table %s: row %d is out of order, or does not belong to shard %d",
                          Quoted(table->spec.name), key.id, options_.index));
    }
    RB_ASSIGN_OR_RETURN(const ValueCounts counts, CheckValue(*table, key, value));
    rows += counts.rows;
    keys.push_back(key);
    batch.Put(key, value);
  }

  const absl::MutexLock lock(&writer_);
  if (table->dropped) return wire::StaleTableError(table->spec.name);
  // A repeat that comes late must not undo the training since.
  if (!table->is_draft()) {
    return absl::FailedPreconditionError("table " + Quoted(table->spec.name) + " is not a draft");
  }
  RB_RETURN_IF_ERROR(store_->Read(keys, 0, [&](size_t i, std::optional<std::string_view> old) {
    if (old) rows -= CheckValue(*table, keys[i], *old).value_or(ValueCounts()).rows;
  }));
  stored::TableState state;
  state.set_rows_stored(table->rows_stored + rows);
  state.set_step(step);
  Put(batch, TableStateKey(table->generation), state);
  RB_RETURN_IF_ERROR(journal_->Write(batch, {.sync = options_.sync}));
  table->rows_stored = state.rows_stored();
  table->step = step;
  KillPoint("restore.loaded");
  return absl::OkStatus();
}

}  // namespace rowbank::server
