// Reading and changing the cluster's state. state.proto gives its rules.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "server/cluster/state.pb.h"

namespace rowbank::v1 {
class ShardMap;
}  // namespace rowbank::v1

namespace rowbank::server {

using ClusterState = stored::ClusterState;
using MemberState = stored::ClusterState::Member;
using ShardState = stored::ClusterState::Shard;
using MemberIds = google::protobuf::RepeatedField<uint64_t>;

inline constexpr uint32_t kStateFormat = 1;

// Returns DataLoss if it breaks the rules, and FailedPrecondition if its format is newer.
absl::StatusOr<ClusterState> ParseState(const std::string& bytes);

inline bool Has(const MemberIds& ids, uint64_t member) {
  return std::ranges::find(ids, member) != ids.end();
}
void Erase(MemberIds& ids, uint64_t member);
// The other ids keep their order.
void MoveToFront(MemberIds& ids, uint64_t member);

// Returns null if there is no such member.
const MemberState* FindMember(const ClusterState& state, uint64_t id);
MemberState* FindMember(ClusterState& state, uint64_t id);
inline bool RunsFirstRelease(const MemberState& member) { return member.started_ms() == 0; }
bool IsUp(const ClusterState& state, uint64_t member);
// For a member that has left, it returns words that suit a message.
std::string AddressOf(const ClusterState& state, uint64_t member);

// Marks the member as down, and its address as one that may lead to another cluster.
void DistrustAddress(MemberState& member);

// Does nothing if the member is in sync.
void AddToCompare(ShardState& shard, uint64_t member);
// Ends the epoch, and has the primary compare the copies before it serves again.
void Doubt(ShardState& shard);
// Makes `member` the only one in sync, once it has compared its copy with the others.
void YieldTo(ShardState& shard, uint64_t member);
// Removes a member from the in-sync set. Returns false, and changes nothing, if it is the last.
bool Leave(ShardState& shard, uint64_t member);
// Makes `successor` the primary at once. The last primary must have stopped serving, with all its
// records on every follower. It stays in the in-sync set.
void HandOver(ShardState& shard, uint64_t successor);
// Whether a member that is in sync but not wanted has been replaced.
bool MayGo(const ClusterState& state, const ShardState& shard, uint64_t member);

// Returns the map for clients. It lists `self`, those that are up, and the primaries. `self`
// stands in for a primary whose address is distrusted.
v1::ShardMap MapOf(const ClusterState& state, uint64_t cluster_id, uint64_t self);

}  // namespace rowbank::server
