#include "server/replication/comparison.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/status.h"
#include "server/catalog/history.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kGreetTimeout = absl::Seconds(1);

struct OtherCopy {
  uint64_t member;
  v1::History history;
};

// Returns the copies of all that have to be asked. A confirmed one speaks for those that are
// silent.
absl::StatusOr<std::vector<OtherCopy>> AskOthers(const Replica& replica,
                                                 const ClusterState& state) {
  const MemberContext& context = replica.context();
  const ShardState& shard = state.shards(replica.index());
  MemberIds members = shard.in_sync();
  members.MergeFrom(shard.to_compare());
  std::vector<OtherCopy> copies;
  absl::Status missing;
  bool one_is_confirmed = false;
  for (const uint64_t member : members) {
    const MemberState* const known = FindMember(state, member);
    if (member == context.member || known == nullptr || known->replaced()) continue;
    if (!IsUp(state, member)) {
      missing = absl::FailedPreconditionError(absl::StrFormat(
          "waiting for %s, whose copy may have later writes. If that server is gone for good, run "
          "`rowbank cluster promote`",
          known->address()));
      continue;
    }
    RemoteFollower other(context.members, RefTo(state, replica.index(), member));
    const absl::StatusOr<v1::GreetResponse> theirs = other.Greet({kGreetTimeout});
    if (!theirs.ok()) {
      // Such a server refuses once it has no more use for its copy, which it then deletes.
      if (absl::IsFailedPrecondition(theirs.status()) && RunsFirstRelease(*known)) continue;
      missing.Update(
          absl::UnavailableError(absl::StrFormat("cannot compare the copy with that on %s: %s",
                                                 known->address(), theirs.status().message())));
    } else if (theirs->has_at()) {
      copies.push_back({member, theirs->history()});
      one_is_confirmed |= theirs->confirmed();
    }
  }
  if (!one_is_confirmed) RB_RETURN_IF_ERROR(missing);
  return copies;
}

absl::Status Yield(const Replica& replica, const ClusterState& state, const v1::History& ours,
                   const OtherCopy& newer) {
  const int index = replica.index();
  const auto yield = [&](ClusterState& next) {
    ShardState& shard = *next.mutable_shards(index);
    if (shard.epoch() != state.shards(index).epoch() || FindMember(next, newer.member) == nullptr) {
      return absl::CancelledError("the epoch has ended");
    }
    YieldTo(shard, newer.member);
    return absl::OkStatus();
  };
  RB_RETURN_IF_ERROR(replica.context().registry.Update(yield).status());
  LogWarning(
      "shard %d: the copy here ends at record %d, so that on %s, which ends at %d, takes over",
      index, ours.position(), AddressOf(state, newer.member), newer.history.position());
  return absl::CancelledError("another copy is newer");
}

}  // namespace

absl::Status CompareCopies(Replica& replica, const ClusterState& state) {
  const ShardState& shard = state.shards(replica.index());
  RB_ASSIGN_OR_RETURN(const std::vector<OtherCopy> others, AskOthers(replica, state));
  RB_ASSIGN_OR_RETURN(const v1::History ours, replica.History());
  const auto has_all_of = [&](const v1::History& kept, const v1::History& other) {
    return Supersedes(kept, other, shard.promoted_epoch());
  };
  for (const OtherCopy& other : others) {
    if (has_all_of(ours, other.history)) continue;
    if (has_all_of(other.history, ours)) return Yield(replica, state, ours, other);
    return absl::DataLossError(
        absl::StrFormat("the copies on %s and %s have forked: each has writes that the other "
                        "lacks, and they end at "
                        "records %d and %d. Both are kept. Choose one with `rowbank cluster "
                        "promote --from ADDRESS`",
                        AddressOf(state, replica.context().member), AddressOf(state, other.member),
                        ours.position(), other.history.position()));
  }
  if (ours.position() < shard.floor()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the copy on %s is an older one: it ends at record %d, and record %d was acknowledged. "
        "Start "
        "that server on its latest volume, or run `rowbank cluster promote` to go on without the "
        "later writes",
        AddressOf(state, replica.context().member), ours.position(), shard.floor()));
  }
  replica.Confirm(shard.epoch());
  return absl::OkStatus();
}

absl::Status DemandComparison(const MemberContext& context, int index, uint64_t epoch,
                              uint64_t member) {
  RB_ASSIGN_OR_RETURN(const StatePtr state, context.registry.Update([&](ClusterState& next) {
    ShardState& shard = *next.mutable_shards(index);
    if (shard.epoch() != epoch) return absl::CancelledError("the epoch has ended");
    AddToCompare(shard, member);
    Doubt(shard);
    return absl::OkStatus();
  }));
  LogWarning("shard %d: the copy on %s has writes that the primary lacks", index,
             AddressOf(*state, member));
  return absl::CancelledError("the copies have to be compared");
}

}  // namespace rowbank::server
