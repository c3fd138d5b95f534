#include "server/cluster/planner.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/text.h"
#include "proto/replication_protocol.h"

namespace rowbank::server {
namespace {

// For down_since_ms: so long ago that nobody waits for it.
constexpr int64_t kGivenUp = 1;

constexpr absl::Duration kClockTolerance = absl::Seconds(10);

// By member. It has those that may be given copies.
using Loads = std::map<uint64_t, int>;

bool IsLeaving(const MemberState& member) {
  return member.draining() || member.down_since_ms() == kGivenUp;
}

void FailOver(const ClusterState& state, ShardState& shard) {
  const auto is_up = [&](uint64_t id) { return IsUp(state, id); };
  if (std::ranges::none_of(shard.in_sync(), is_up)) return;
  // Those before the new primary may have a record that it lacks.
  while (!is_up(shard.in_sync(0))) Leave(shard, shard.in_sync(0));
}

void Fill(ShardState& shard, int replicas, Loads& loads) {
  MemberIds& wanted = *shard.mutable_wanted();
  // The dearest to keep: one that is down, one that has yet to be copied, the busiest.
  const auto cost = [&](uint64_t id) {
    return std::tuple(!loads.contains(id), !Has(shard.in_sync(), id),
                      loads.contains(id) ? loads[id] : 0);
  };
  while (wanted.size() > replicas) {
    const uint64_t extra = *std::ranges::max_element(wanted, {}, cost);
    if (loads.contains(extra)) --loads[extra];
    Erase(wanted, extra);
  }
  while (wanted.size() < replicas) {
    std::vector<uint64_t> free;
    for (const auto& [id, load] : loads) {
      if (!Has(wanted, id)) free.push_back(id);
    }
    if (free.empty()) break;
    wanted.Add(std::ranges::min(free, {}, cost));
    ++loads[*wanted.rbegin()];
  }
  if (wanted.empty()) wanted.Add(shard.in_sync(0));
}

// Moves one copy from the busiest member to the idlest, if they differ by more than one.
bool MoveCopy(ClusterState& state, Loads& loads) {
  const auto [idlest, busiest] = std::ranges::minmax_element(loads, {}, &Loads::value_type::second);
  if (busiest->second - idlest->second <= 1) return false;
  const uint64_t from = busiest->first;
  const uint64_t to = idlest->first;
  const auto cost = [&](const ShardState& shard) {
    return std::tuple(!Has(shard.wanted(), from) || Has(shard.wanted(), to),
                      !Has(shard.in_sync(), to), Has(shard.in_sync(), from),
                      shard.wanted(0) == from);
  };
  ShardState& shard = *std::ranges::min_element(*state.mutable_shards(), {}, cost);
  std::ranges::replace(*shard.mutable_wanted(), from, to);
  --busiest->second;
  ++idlest->second;
  return true;
}

// Passes one primary from `source` to a member that has at least two fewer. Two members need share
// no shard, so it may take a chain of handovers.
bool PassPrimary(ClusterState& state, Loads& primaries, uint64_t source) {
  std::map<uint64_t, ShardState*> reached = {{source, nullptr}};  // Through which shard.
  for (std::deque<uint64_t> queue = {source}; !queue.empty(); queue.pop_front()) {
    uint64_t member = queue.front();
    if (primaries[member] + 1 < primaries[source]) {
      ++primaries[member];
      --primaries[source];
      while (ShardState* const shard = reached[member]) {
        MoveToFront(*shard->mutable_wanted(), std::exchange(member, shard->wanted(0)));
      }
      return true;
    }
    for (ShardState& shard : *state.mutable_shards()) {
      if (shard.wanted(0) != member) continue;
      for (const uint64_t id : shard.wanted()) {
        if (primaries.contains(id) && reached.emplace(id, &shard).second) queue.push_back(id);
      }
    }
  }
  return false;
}

void EvenOut(ClusterState& state, Loads& loads) {
  while (MoveCopy(state, loads)) {
  }
  for (auto& [id, load] : loads) {
    load = static_cast<int>(std::ranges::count_if(
        state.shards(), [id = id](const ShardState& shard) { return shard.wanted(0) == id; }));
  }
  while (std::ranges::any_of(
      loads, [&](const auto& pair) { return PassPrimary(state, loads, pair.first); })) {
  }
}

void ForgetTheGone(ClusterState& state) {
  std::set<uint64_t> named;
  for (const ShardState& shard : state.shards()) {
    named.insert(shard.in_sync().begin(), shard.in_sync().end());
    named.insert(shard.wanted().begin(), shard.wanted().end());
    named.insert(shard.to_compare().begin(), shard.to_compare().end());
  }
  auto& members = *state.mutable_members();
  const auto is_gone = [&](const MemberState& member) {
    return member.down_since_ms() == kGivenUp && !named.contains(member.id());
  };
  members.erase(std::remove_if(members.begin(), members.end(), is_gone), members.end());
}

int CountTakers(const ClusterState& state) {
  return static_cast<int>(std::ranges::count_if(state.members(), [](const MemberState& member) {
    return member.down_since_ms() == 0 && !member.draining();
  }));
}

}  // namespace

bool Place(ClusterState& state) {
  const auto before = state.shards();
  Loads loads;
  bool awaits_return = false;
  for (const MemberState& member : state.members()) {
    int load = 0;
    for (ShardState& shard : *state.mutable_shards()) {
      if (IsLeaving(member)) Erase(*shard.mutable_wanted(), member.id());
      load += Has(shard.wanted(), member.id()) ? 1 : 0;
    }
    if (member.down_since_ms() == 0 && !member.draining()) loads[member.id()] = load;
    awaits_return |= member.down_since_ms() != 0 && load > 0;
  }
  for (ShardState& shard : *state.mutable_shards()) {
    Fill(shard, static_cast<int>(state.replicas()), loads);
  }
  if (!awaits_return && !loads.empty()) EvenOut(state, loads);
  bool changed = false;
  for (int i = 0; i < state.shards_size(); ++i) {
    ShardState& shard = *state.mutable_shards(i);
    changed |= !std::ranges::equal(shard.wanted(), before[i].wanted());
    if (std::ranges::is_permutation(shard.wanted(), before[i].wanted())) continue;
    shard.set_wanted_changes(shard.wanted_changes() + 1);
  }
  return changed;
}

void GiveUpOn(MemberState& member) { member.set_down_since_ms(kGivenUp); }

void Plan(ClusterState& state, std::span<const uint64_t> alive, absl::Time now,
          absl::Duration rebuild_after) {
  for (MemberState& member : *state.mutable_members()) {
    if (!member.stopped() && std::ranges::count(alive, member.id()) > 0) {
      member.set_down_since_ms(0);
      member.set_address_distrusted(false);
      continue;
    }
    // A time in the future is from before the clock was set back.
    if (member.down_since_ms() == 0 ||
        absl::FromUnixMillis(member.down_since_ms()) > now + kClockTolerance)
      member.set_down_since_ms(absl::ToUnixMillis(now));
    if (now - absl::FromUnixMillis(member.down_since_ms()) >= rebuild_after) GiveUpOn(member);
  }
  for (ShardState& shard : *state.mutable_shards()) FailOver(state, shard);
  Place(state);
  ForgetTheGone(state);
}

absl::Status Drain(ClusterState& state, const std::string& address, bool cancel) {
  bool found = false;
  bool is_up = false;
  for (MemberState& member : *state.mutable_members()) {
    if (member.address() != address) continue;
    found = true;
    member.set_draining(!cancel);
    is_up |= member.down_since_ms() == 0;
    if (!cancel && member.down_since_ms() != 0) GiveUpOn(member);
  }
  if (!found) return absl::NotFoundError("the cluster has no server " + Quoted(address));
  if (const int rest = CountTakers(state); !cancel && is_up && rest < state.replicas()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "each shard has %d cop%s, and without %s only %d server%s would be up to hold them: add a "
        "server first, or ask for fewer with `rowbank cluster rebalance --replicas N`",
        state.replicas(), state.replicas() == 1 ? "y" : "ies", address, rest,
        rest == 1 ? "" : "s"));
  }
  Place(state);
  return absl::OkStatus();
}

absl::Status Rebalance(ClusterState& state, uint32_t replicas) {
  if (replicas > wire::kMaxReplicas) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a shard has from 1 to %d copies, not %d", wire::kMaxReplicas, replicas));
  }
  if (replicas != 0) state.set_replicas(replicas);
  for (MemberState& member : *state.mutable_members()) {
    if (member.down_since_ms() != 0) GiveUpOn(member);
  }
  Place(state);
  return absl::OkStatus();
}

}  // namespace rowbank::server
