// A shard's rules for sparse variables, and for the tables that are pruned into them.
#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>

#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/policies.h"
#include "core/row_math.h"
#include "core/sparse_layout.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "rowbank/v1/sparse_shards.pb.h"
#include "server/rows/optimizer.h"
#include "server/rows/prune_pass.h"
#include "server/shard/shard.h"
#include "server/catalog/stored.h"

namespace rowbank::server {
namespace {

constexpr size_t kPatternPageRows = 32'768;

absl::Status About(const ShardTable& table, const absl::Status& status) {
  return Prefixed("table " + Quoted(table.spec.name), status);
}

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
  if (AllFinite(rows.values.data(), rows.values.size())) return absl::OkStatus();
  return absl::InvalidArgumentError("values must be finite, but one is NaN or infinite");
}

absl::Status CheckDraft(const ShardTable& table) {
  if (table.dropped) return wire::StaleTableError(table.spec.name);
  if (table.is_draft()) return absl::OkStatus();
  return About(table, absl::FailedPreconditionError("it is not a draft"));
}

// A prune changes rows, and needs them to stand still meanwhile.
absl::Status CheckPoliciesAllowPrune(const TableSpec& spec) {
  if (spec.frozen) return wire::FrozenError(spec.name);
  if (!Expires(spec)) return absl::OkStatus();
  return absl::FailedPreconditionError("table " + Quoted(spec.name) +
                                       " lets rows expire: turn that off before pruning it");
}

stored::TableState StateOf(const ShardTable& table) {
  stored::TableState state;
  state.set_rows_stored(table.rows_stored);
  state.set_step(table.step);
  return state;
}

}  // namespace

absl::StatusOr<std::shared_ptr<ShardTable>> Shard::FindSparse(const v1::TableRef& ref) const {
  RB_ASSIGN_OR_RETURN(std::shared_ptr<ShardTable> table, catalog_.Find(ref));
  RB_RETURN_IF_ERROR(wire::CheckSparse(table->spec));
  return table;
}

absl::Status Shard::ReadEntries(const v1::TableRef& ref, v1::EntryField field,
                                const SparseRows& rows, char* out) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, FindSparse(ref));
  RB_RETURN_IF_ERROR(About(*table, CheckIds(*table, rows.ids)));
  absl::Status read;
  SparseRows wanted = rows;
  wanted.uncached =
      field == v1::ENTRY_FIELD_VALUES_UNCACHED || field == v1::ENTRY_FIELD_COLUMNS_UNCACHED;
  if (field == v1::ENTRY_FIELD_VALUES || field == v1::ENTRY_FIELD_VALUES_UNCACHED) {
    read = ReadValues(*store_, *table, wanted, reinterpret_cast<float*>(out));
  } else if (field == v1::ENTRY_FIELD_COLUMNS || field == v1::ENTRY_FIELD_COLUMNS_UNCACHED) {
    read = ReadColumns(*store_, *table, wanted, reinterpret_cast<int32_t*>(out));
  } else if (field == v1::ENTRY_FIELD_LENGTHS &&
             std::ranges::all_of(rows.lengths, [](uint32_t length) { return length == 1; })) {
    read = ReadLengths(*store_, *table, rows.ids, reinterpret_cast<uint32_t*>(out));
  } else {
    read = absl::InvalidArgumentError("malformed message: its field does not fit its lengths");
  }
  return table->dropped ? wire::StaleTableError(table->spec.name) : read;
}

absl::StatusOr<PatternPage> Shard::ScanPattern(const v1::TableRef& ref,
                                               std::optional<int64_t> after_id) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, FindSparse(ref));
  if (after_id == INT64_MAX) return PatternPage();
  absl::StatusOr<PatternPage> page =
      ListRows(*store_, *table, after_id.value_or(-1) + 1, kPatternPageRows, kMaxRowEntries);
  if (table->dropped) return wire::StaleTableError(table->spec.name);
  return page;
}

absl::Status Shard::CheckSparsePart(const v1::WritePartsRequest& request, const v1::Part& part,
                                    const PartData& data, const Tables& tables) const {
  const int index = static_cast<int>(part.segments(0).table());
  const ShardTable& table = *tables[index];
  RB_RETURN_IF_ERROR(wire::CheckSparse(table.spec));
  if (request.kind() == v1::WRITE_KIND_DELETE) return wire::CheckDense(table.spec);
  const bool is_push = request.kind() == v1::WRITE_KIND_PUSH;
  if (!is_push && std::ranges::any_of(data.values, [](float value) { return std::isinf(value); })) {
    return About(table, absl::InvalidArgumentError("values must be finite, but one is infinite"));
  }
  return About(table,
               CheckSegment(table, request.kind(), request.tables(index),
                            {data.ids, data.values.first(is_push ? data.values.size() : 0)}));
}

absl::Status Shard::FillDraft(const v1::TableRef& ref, const SparseRows& rows) {
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> draft, FindSparse(ref));
  RB_RETURN_IF_ERROR(About(*draft, CheckIds(*draft, rows.ids)));
  RB_RETURN_IF_ERROR(About(*draft, CheckNewRows(*draft, rows)));

  const Optimizer& optimizer = draft->spec.optimizer;
  const SparseLayout layout(optimizer);
  const RowHeader header = {.write_time =
                                static_cast<uint32_t>(absl::ToUnixSeconds(options_.clock()))};
  storage::Batch batch(BatchBytes(*draft, 2 * rows.ids.size() + 1, rows.values.size()) +
                       rows.columns.size_bytes() * 65 / 64);
  std::vector<float> floats;
  for (size_t i = 0, start = 0; i < rows.ids.size(); start += rows.lengths[i++]) {
    const size_t length = rows.lengths[i];
    floats.resize(layout.Floats(length));
    std::copy_n(&rows.values[start], length, floats.data());
    InitializeState(optimizer, static_cast<int>(length), floats.data() + length);
    PutNewRow(*draft, rows.ids[i], rows.columns.subspan(start, length), header, floats, batch);
  }
  return CommitToDraft(*draft, rows.ids, 0, batch);
}

absl::Status Shard::CommitToDraft(ShardTable& draft, std::span<const int64_t> ids, int64_t step,
                                  storage::Batch& batch) {
  const absl::MutexLock lock(&writer_);
  RB_RETURN_IF_ERROR(CheckDraft(draft));
  std::vector<uint32_t> lengths(ids.size());
  RB_RETURN_IF_ERROR(ReadLengths(*store_, draft, ids, lengths.data()));
  stored::TableState state;
  state.set_rows_stored(draft.rows_stored + std::ranges::count(lengths, 0));
  state.set_step(step);
  Put(batch, TableStateKey(draft.generation), state);
  // Publishing syncs it, but on etcd a draft outlives a loss of power if the server has --sync.
  RB_RETURN_IF_ERROR(journal_->Write(batch, {.sync = options_.sync}));
  KillPoint("sparse.filled");
  draft.rows_stored = state.rows_stored();
  draft.step = step;
  return absl::OkStatus();
}

absl::Status Shard::CheckNotHeld(const Tables& tables) {
  for (const std::shared_ptr<ShardTable>& table : tables) {
    if (table->held_by == 0) continue;
    RB_RETURN_IF_ERROR(catalog_.CheckNotPruned(*table));
    table->held_by = 0;
  }
  return absl::OkStatus();
}

// A draft never comes back. So while the holder is there, nothing has been written since it first
// took hold.
absl::Status Shard::Hold(ShardTable& table, const v1::PruneShardRequest& request) {
  const absl::MutexLock lock(&writer_);
  if (table.dropped) return wire::StaleTableError(table.spec.name);
  const absl::StatusOr<std::shared_ptr<ShardTable>> holder = catalog_.Find(request.holder());
  if (!holder.ok() || !(*holder)->is_draft()) {
    return About(table, absl::FailedPreconditionError(
                            "the prune was given up, because a server restarted or this client "
                            "fell silent, and nothing has changed: try again"));
  }
  RB_RETURN_IF_ERROR(CheckPoliciesAllowPrune(*table.live()));
  RB_RETURN_IF_ERROR(catalog_.CheckNotPruned(table, (*holder)->id, request.draft().id()));
  stored::TableState state = StateOf(table);
  state.set_held_by(request.pass() == v1::PruneShardRequest::PASS_COPY ? request.draft().id()
                                                                       : (*holder)->id);
  if (state.held_by() == table.held_by) return absl::OkStatus();
  storage::Batch batch;
  Put(batch, TableStateKey(table.generation), state);
  RB_RETURN_IF_ERROR(journal_->Write(batch, {.sync = options_.sync}));
  table.held_by = state.held_by();
  return absl::OkStatus();
}

absl::StatusOr<v1::PruneShardResponse> Shard::Prune(const v1::PruneShardRequest& request) {
  using Request = v1::PruneShardRequest;
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table, catalog_.Find(request.table()));
  RB_RETURN_IF_ERROR(wire::CheckPrunable(table->spec));
  std::shared_ptr<ShardTable> draft;
  if (request.pass() == Request::PASS_COPY) {
    RB_ASSIGN_OR_RETURN(draft, FindSparse(request.draft()));
    RB_RETURN_IF_ERROR(CheckDraft(*draft));
  }
  if (!Request::Pass_IsValid(request.pass()) || request.first_id() < 0 || request.shift() >= 128 ||
      (draft != nullptr &&
       (draft->spec.optimizer != table->live()->optimizer || draft->spec.dim != table->spec.dim ||
        draft->spec.rows != table->spec.rows))) {
    return About(*table, absl::InvalidArgumentError("malformed message: not a pass of its prune"));
  }
  RB_RETURN_IF_ERROR(Hold(*table, request));
  v1::PruneShardResponse reply;
  if (request.pass() == Request::PASS_HOLD) return reply;
  if (request.pass() == Request::PASS_COUNT) {
    reply.mutable_counts()->Resize(1 << wire::kRankBucketBits, 0);
  }

  for (PrunePass pass(*store_, *table, request, options_.count);;) {
    const absl::StatusOr<bool> loaded = pass.Advance();
    if (table->dropped) return wire::StaleTableError(table->spec.name);
    RB_RETURN_IF_ERROR(loaded.status());
    if (!*loaded) {
      if (pass.next_id()) reply.set_next_id(*pass.next_id());
      return reply;
    }
    if (request.pass() == Request::PASS_COUNT) {
      pass.Count({reply.mutable_counts()->mutable_data(), size_t{1} << wire::kRankBucketBits});
    } else if (request.pass() == Request::PASS_SUMMARIZE) {
      pass.Summarize(*reply.mutable_summary());
    } else {
      storage::Batch batch;
      std::vector<int64_t> ids;
      pass.Copy(*draft, batch, ids);
      RB_RETURN_IF_ERROR(CommitToDraft(*draft, ids, table->step, batch));
    }
  }
}

}  // namespace rowbank::server
