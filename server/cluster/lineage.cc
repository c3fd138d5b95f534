#include "server/cluster/lineage.h"

#include <algorithm>
#include <utility>

#include "core/random.h"

namespace rowbank::server {
namespace {

using Writer = ClusterState::Writer;

constexpr int kMostWriters = 128;

void NoteWriter(ClusterState& state, uint64_t id, uint64_t version) {
  auto& writers = *state.mutable_writers();
  const auto found = std::ranges::find(writers, id, &Writer::id);
  Writer& writer = found != writers.end() ? *found : *writers.Add();
  writer.set_id(id);
  writer.set_version(std::max(writer.version(), version));
  if (writers.size() <= kMostWriters) return;
  const auto oldest = std::ranges::min_element(writers, {}, &Writer::version);
  state.set_forgotten_version(std::max(state.forgotten_version(), oldest->version()));
  writers.erase(oldest);
}

void MergeMembers(const ClusterState& in_etcd, const ClusterState& own, ClusterState& merged) {
  const bool same_origin = own.origin() == in_etcd.origin();
  *merged.mutable_members() = in_etcd.members();
  for (const MemberState& member : own.members()) {
    MemberState* const known = FindMember(merged, member.id());
    if (known == nullptr) {
      MemberState& added = *merged.add_members() = member;
      if (!same_origin) DistrustAddress(added);
    } else if (same_origin && std::pair(member.started_ms(), own.version()) >
                                  std::pair(known->started_ms(), in_etcd.version())) {
      *known = member;
    }
  }
}

void MergeShard(const ShardState& other, ShardState& shard) {
  if (shard.SerializeAsString() == other.SerializeAsString()) return;
  for (const MemberIds* const ids : {&other.in_sync(), &other.to_compare()}) {
    for (const uint64_t id : *ids) AddToCompare(shard, id);
  }
  shard.set_epoch(std::max(shard.epoch(), other.epoch()));
  shard.set_floor(std::max(shard.floor(), other.floor()));
  shard.set_promoted_epoch(std::min(shard.promoted_epoch(), other.promoted_epoch()));
  shard.set_stranded_through(std::max(shard.stranded_through(), other.stranded_through()));
  shard.set_wanted_changes(std::max(shard.wanted_changes(), other.wanted_changes()) + 1);
  Doubt(shard);
}

}  // namespace

void Stamp(ClusterState& state, uint64_t writer) {
  state.set_version(state.version() + 1);
  NoteWriter(state, writer, state.version());
}

bool IsAncestor(const ClusterState& earlier, const ClusterState& later) {
  const auto is_known = [&](const Writer& writer) {
    const auto found = std::ranges::find(later.writers(), writer.id(), &Writer::id);
    return writer.version() <=
           (found != later.writers().end() ? found->version() : later.forgotten_version());
  };
  return earlier.version() <= later.version() && std::ranges::all_of(earlier.writers(), is_known);
}

ClusterState Merge(const ClusterState& in_etcd, const ClusterState& own) {
  const bool own_is_longer = own.version() > in_etcd.version();
  ClusterState merged = own_is_longer ? own : in_etcd;
  const ClusterState& other = own_is_longer ? in_etcd : own;
  merged.set_origin(in_etcd.origin());
  merged.set_previous_origin(in_etcd.previous_origin());
  merged.set_forgotten_version(std::max(merged.forgotten_version(), other.forgotten_version()));
  for (const Writer& writer : other.writers()) NoteWriter(merged, writer.id(), writer.version());
  MergeMembers(in_etcd, own, merged);
  for (int i = 0; i < merged.shards_size(); ++i) {
    MergeShard(other.shards(i), *merged.mutable_shards(i));
  }
  return merged;
}

ClusterState Restored(ClusterState saved) {
  saved.set_previous_origin(saved.origin());
  saved.set_origin(RandomId());
  for (MemberState& member : *saved.mutable_members()) DistrustAddress(member);
  return saved;
}

}  // namespace rowbank::server
