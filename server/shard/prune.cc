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

absl::Status HoldForPrune(Shard& shard, ShardTable& table, const v1::PruneShardRequest& request) {
  LockedWriter writer(shard);
  RB_RETURN_IF_ERROR(CheckPoliciesAllowPrune(*table.live()));
  const bool copies = request.pass() == v1::PruneShardRequest::PASS_COPY;
  return HoldTable(shard, writer, table, request.holder(), copies ? request.draft().id() : 0);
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
        staged->spec.rows != table->live()->rows))) {
    return table->Annotate(
        absl::InvalidArgumentError("malformed message: not a pass of its prune"));
  }
  RB_RETURN_IF_ERROR(HoldForPrune(shard, *table, request));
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
