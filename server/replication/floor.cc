#include "server/replication/floor.h"

#include <algorithm>
#include <memory>

#include "core/status.h"
#include "server/catalog/history.h"
#include "server/shard/locked_writer.h"

namespace rowbank::server {
namespace {

absl::StatusOr<uint64_t> MarkLastWrite(Shard& shard) {
  const LockedWriter writer(shard);
  storage::Batch marker;
  // A disk that has no room even for this must still be able to send the shard elsewhere.
  if (!shard.journal().Write(marker, {.sync = true, .urgent = true}).ok()) {
    RB_RETURN_IF_ERROR(shard.journal().Sync());
  }
  RB_ASSIGN_OR_RETURN(const v1::History history, ReadHistory(shard.store()));
  return history.last_write();
}

}  // namespace

absl::Status RaiseFloor(Replica& replica) {
  const MemberContext& context = replica.context();
  const std::shared_ptr<ReplicatedJournal> journal = replica.journal();
  if (journal == nullptr || !journal->is_serving()) return absl::OkStatus();
  MemberIds gone = context.registry.state()->shards(replica.index()).to_compare();
  for (const auto& follower : journal->followers()) Erase(gone, follower->member());
  const std::shared_ptr<Shard> served = context.shards.Served(replica.index());
  if (gone.empty() || served == nullptr || &served->journal() != journal.get()) {
    return absl::OkStatus();
  }
  RB_ASSIGN_OR_RETURN(const uint64_t last_write, MarkLastWrite(*served));
  const auto raise = [&](ClusterState& state) {
    ShardState& shard = *state.mutable_shards(replica.index());
    if (shard.epoch() != journal->epoch()) return absl::CancelledError("the epoch has ended");
    for (const uint64_t member : gone) Erase(*shard.mutable_to_compare(), member);
    shard.set_floor(std::max(shard.floor(), last_write));
    return absl::OkStatus();
  };
  return context.registry.Update(raise).status();
}

}  // namespace rowbank::server
