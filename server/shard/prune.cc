#include "server/shard/prune.h"

#include <memory>
#include <vector>

#include "core/policies.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "proto/sparse_protocol.h"
#include "server/rows/prune_pass.h"
#include "server/shard/locked_writer.h"
#include "server/shard/staged_writes.h"

namespace rowbank::server {
namespace {

// A prune changes rows, and needs them to stand still meanwhile.
absl::Status CheckPoliciesAllowPrune(const TableSpec& spec) {
  if (spec.frozen) return wire::FrozenError(spec.name);
  if (!Expires(spec)) return absl::OkStatus();
  return absl::FailedPreconditionError("table " + Quoted(spec.name) +
                                       " lets rows expire: turn that off before pruning it");
}

// A staged table never comes back once it is gone. So while the holder exists, nothing has been
// written to the table since the holder first took hold of it.
absl::Status HoldTable(Shard& shard, ShardTable& table, const v1::PruneShardRequest& request) {
  LockedWriter writer(shard);
  RB_RETURN_IF_ERROR(table.CheckNotDropped());
  const absl::StatusOr<std::shared_ptr<ShardTable>> holder = shard.catalog().Find(request.holder());
  if (!holder.ok() || !(*holder)->is_staged()) {
    return table.Annotate(absl::FailedPreconditionError(
        "the prune was given up, because a server restarted or this client "
        "fell silent, and nothing has changed: try again"));
  }
  RB_RETURN_IF_ERROR(CheckPoliciesAllowPrune(*table.live()));
  RB_RETURN_IF_ERROR(shard.catalog().CheckNotPruned(table, (*holder)->id, request.draft().id()));
  const bool copies = request.pass() == v1::PruneShardRequest::PASS_COPY;
  const uint64_t held_by = copies ? request.draft().id() : (*holder)->id;
  if (held_by == table.held_by) return absl::OkStatus();
  storage::Batch batch;
  RB_RETURN_IF_ERROR(writer.LogAndCommit(batch, {table, table.rows_stored, table.step, held_by}));
  table.held_by = held_by;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::PruneShardResponse> PruneShard(Shard& shard,
                                                  const v1::PruneShardRequest& request) {
  using Request = v1::PruneShardRequest;
  RB_ASSIGN_OR_RETURN(const auto table, shard.catalog().Find(request.table(), wire::CheckPrunable));
  std::shared_ptr<ShardTable> staged;
  if (request.pass() == Request::PASS_COPY) {
    RB_ASSIGN_OR_RETURN(staged, shard.catalog().Find(request.draft(), wire::CheckSparse));
    RB_RETURN_IF_ERROR(CheckStaged(*staged));
  }
  if (!Request::Pass_IsValid(request.pass()) || request.first_id() < 0 || request.shift() >= 128 ||
      (staged != nullptr &&
       (staged->spec.optimizer != table->live()->optimizer || staged->spec.dim != table->spec.dim ||
        staged->spec.rows != table->spec.rows))) {
    return table->Annotate(
        absl::InvalidArgumentError("malformed message: not a pass of its prune"));
  }
  RB_RETURN_IF_ERROR(HoldTable(shard, *table, request));
  v1::PruneShardResponse reply;
  if (request.pass() == Request::PASS_HOLD) return reply;
  if (request.pass() == Request::PASS_COUNT) {
    reply.mutable_counts()->Resize(1 << wire::kRankBucketBits, 0);
  }

  for (PrunePass pass(shard.store(), *table, request, shard.shard_count());;) {
    const absl::StatusOr<bool> loaded = pass.Advance();
    RB_RETURN_IF_ERROR(table->CheckNotDropped());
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
      pass.Copy(*staged, batch, ids);
      RB_RETURN_IF_ERROR(StageSparseBatch(shard, *staged, ids, table->step, batch));
    }
  }
}

}  // namespace rowbank::server
