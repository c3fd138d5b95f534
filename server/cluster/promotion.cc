#include "server/cluster/promotion.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/text.h"

namespace rowbank::server {
namespace {

void PromoteCopy(const CopyReport& copy, uint64_t highest_epoch, ShardState& shard) {
  shard.set_epoch(std::max(shard.epoch(), highest_epoch));
  YieldTo(shard, copy.member);
  shard.clear_to_compare();
  shard.set_floor(0);
  shard.set_promoted_epoch(shard.epoch());
  shard.set_stranded_through(copy.last_generation);
}

}  // namespace

absl::StatusOr<std::vector<int>> Promote(ClusterState& state, std::span<const CopyReport> copies,
                                         const std::string& chosen) {
  const auto is_up = [&](uint64_t id) { return IsUp(state, id); };
  const auto is_chosen = [&](const MemberState& member) {
    return member.address() == chosen && is_up(member.id());
  };
  if (!chosen.empty() && std::ranges::none_of(state.members(), is_chosen)) {
    return absl::NotFoundError("the cluster has no server " + Quoted(chosen) + " that is up");
  }
  uint64_t catalog_version = 0;
  std::vector<std::vector<CopyReport>> by_shard(state.shards_size());
  for (const CopyReport& copy : copies) {
    catalog_version = std::max(catalog_version, copy.catalog_version);
    if (is_up(copy.member) && std::cmp_less(copy.shard, by_shard.size())) {
      by_shard[copy.shard].push_back(copy);
    }
  }
  std::vector<int> promoted;
  for (int index = 0; index < state.shards_size(); ++index) {
    ShardState& shard = *state.mutable_shards(index);
    std::vector<CopyReport>& candidates = by_shard[index];
    if (std::ranges::any_of(shard.in_sync(), is_up) &&
        std::ranges::none_of(candidates, &CopyReport::blocked)) {
      continue;
    }
    if (candidates.empty()) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "no server that is up has any copy of shard %d: start %s, or restore a backup", index,
          AddressOf(state, shard.in_sync(0))));
    }
    const auto progress = [](const CopyReport& copy) {
      return std::pair(copy.epoch, copy.position);
    };
    auto best = std::ranges::max_element(candidates, {}, progress);
    const uint64_t highest_epoch = best->epoch;
    if (std::ranges::any_of(candidates, &CopyReport::forked)) {
      if (chosen.empty()) {
        return absl::FailedPreconditionError(absl::StrFormat(
            "the copies of shard %d have forked: name the server whose writes to keep, with --from",
            index));
      }
      best = std::ranges::find_if(candidates, [&](const CopyReport& copy) {
        return is_chosen(*FindMember(state, copy.member));
      });
      if (best == candidates.end()) continue;
    }
    // Shard 0 can repeat its last change for the others, and no more.
    if (best->catalog_version + (index == 0 ? 0 : 1) < catalog_version) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "the copy of shard %d on %s has missed changes to the list of tables: start a server "
          "that has a later one, or restore a backup",
          index, AddressOf(state, best->member)));
    }
    PromoteCopy(*best, highest_epoch, shard);
    promoted.push_back(index);
  }
  return promoted;
}

}  // namespace rowbank::server
