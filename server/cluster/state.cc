#include "server/cluster/state.h"

#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/ids.h"
#include "core/status.h"
#include "proto/replication_protocol.h"
#include "rowbank/v1/rowbank.pb.h"
#include "storage/files.h"

namespace rowbank::server {
namespace {

bool AreDistinctMembers(const ClusterState& state, const MemberIds& ids) {
  return !ids.empty() && std::ssize(std::set(ids.begin(), ids.end())) == ids.size() &&
         std::ranges::all_of(ids, [&](uint64_t id) { return FindMember(state, id) != nullptr; });
}

}  // namespace

absl::StatusOr<ClusterState> ParseState(const std::string& bytes) {
  ClusterState state;
  const bool parsed = state.ParseFromString(bytes);
  if (parsed) {
    RB_RETURN_IF_ERROR(
        storage::CheckFormatVersion("the cluster's state in etcd", state.format(), kStateFormat));
  }
  const auto is_sound = [&](const ShardState& shard) {
    return AreDistinctMembers(state, shard.in_sync()) && AreDistinctMembers(state, shard.wanted());
  };
  const auto is_unique = [&](const MemberState& member) {
    return FindMember(std::as_const(state), member.id()) == &member;
  };
  if (parsed && state.format() != 0 && std::ranges::all_of(state.members(), is_unique) &&
      state.replicas() >= 1 && state.replicas() <= wire::kMaxReplicas && !state.shards().empty() &&
      state.shards_size() <= kMaxShards && std::ranges::all_of(state.shards(), is_sound)) {
    return state;
  }
  return absl::DataLossError(
      "the cluster's state in etcd is damaged, or --etcd-prefix is another program's");
}

void Erase(MemberIds& ids, uint64_t member) {
  ids.erase(std::remove(ids.begin(), ids.end(), member), ids.end());
}

void MoveToFront(MemberIds& ids, uint64_t member) {
  std::stable_partition(ids.begin(), ids.end(), [member](uint64_t id) { return id == member; });
}

const MemberState* FindMember(const ClusterState& state, uint64_t id) {
  const auto found = std::ranges::find(state.members(), id, &MemberState::id);
  return found == state.members().end() ? nullptr : &*found;
}

MemberState* FindMember(ClusterState& state, uint64_t id) {
  return const_cast<MemberState*>(FindMember(std::as_const(state), id));
}

bool IsUp(const ClusterState& state, uint64_t member) {
  const MemberState* const found = FindMember(state, member);
  return found != nullptr && found->down_since_ms() == 0;
}

std::string AddressOf(const ClusterState& state, uint64_t member) {
  const MemberState* const found = FindMember(state, member);
  return found != nullptr ? found->address() : absl::StrFormat("former member %016x", member);
}

void DistrustAddress(MemberState& member) {
  member.set_address_distrusted(true);
  if (member.down_since_ms() == 0) member.set_down_since_ms(absl::ToUnixMillis(absl::Now()));
}

void AddToCompare(ShardState& shard, uint64_t member) {
  if (!Has(shard.in_sync(), member) && !Has(shard.to_compare(), member)) {
    shard.add_to_compare(member);
  }
}

void Doubt(ShardState& shard) {
  shard.set_epoch(shard.epoch() + 1);
  shard.set_doubted_epoch(shard.epoch());
  shard.set_released(false);
}

void YieldTo(ShardState& shard, uint64_t member) {
  const MemberIds former = shard.in_sync();
  shard.clear_in_sync();
  shard.add_in_sync(member);
  Erase(*shard.mutable_to_compare(), member);
  for (const uint64_t id : former) AddToCompare(shard, id);
  Doubt(shard);
}

bool Leave(ShardState& shard, uint64_t member) {
  if (!Has(shard.in_sync(), member)) return true;
  if (shard.in_sync(0) == member) {
    if (shard.in_sync_size() == 1) return false;
    shard.set_epoch(shard.epoch() + 1);
    shard.set_released(false);
  }
  Erase(*shard.mutable_in_sync(), member);
  AddToCompare(shard, member);
  return true;
}

void HandOver(ShardState& shard, uint64_t successor) {
  MoveToFront(*shard.mutable_in_sync(), successor);
  shard.set_epoch(shard.epoch() + 1);
  shard.set_released(true);
}

bool MayGo(const ClusterState& state, const ShardState& shard, uint64_t member) {
  if (Has(shard.wanted(), member)) return false;
  if (!IsUp(state, member)) return true;
  return std::cmp_greater_equal(shard.wanted_size(), state.replicas()) &&
         std::ranges::all_of(shard.wanted(), [&](uint64_t id) {
           return Has(shard.in_sync(), id) && IsUp(state, id);
         });
}

v1::ShardMap MapOf(const ClusterState& state, uint64_t cluster_id, uint64_t self) {
  v1::ShardMap map;
  map.set_cluster_id(cluster_id);
  map.set_version(state.version());
  std::set<uint64_t> primaries;
  for (const ShardState& shard : state.shards()) primaries.insert(shard.in_sync(0));
  absl::flat_hash_map<uint64_t, int> places;
  for (const MemberState& member : state.members()) {
    if (member.id() == self) {
      map.set_self(map.servers_size());
    } else if (member.address_distrusted() ||
               (member.down_since_ms() != 0 && !primaries.contains(member.id()))) {
      continue;
    }
    places[member.id()] = map.servers_size();
    map.add_servers(member.address());
  }
  for (const ShardState& shard : state.shards()) {
    const auto place = places.find(shard.in_sync(0));
    map.add_owners(place != places.end() ? place->second : map.self());
  }
  return map;
}

}  // namespace rowbank::server
