// Reads any bytes as the cluster's state in etcd, and plans on what is taken.
#include "server/cluster/state.h"

#include "rowbank/v1/rowbank.pb.h"
#include "server/cluster/planner.h"
#include "tests/fuzz/target.h"

namespace rowbank::fuzz {
namespace {

// The first byte has a bit for each member that holds a lease.
void RunState(std::string_view input) {
  const auto leases = Take<uint8_t>(input);
  absl::StatusOr<server::ClusterState> state = server::ParseState(std::string(input));
  if (!state.ok()) return;
  std::vector<uint64_t> alive;
  for (int i = 0; i < state->members_size(); ++i) {
    if ((leases >> (i % 8) & 1) != 0) alive.push_back(state->members(i).id());
  }
  const server::ClusterState before = *state;
  server::Plan(*state, alive, absl::FromUnixSeconds(100), absl::Minutes(1));
  Require(server::ParseState(state->SerializeAsString()));
  const v1::ShardMap map = server::MapOf(*state, /*cluster_id=*/1, state->members(0).id());
  for (int i = 0; i < state->shards_size(); ++i) {
    const uint64_t primary = state->shards(i).in_sync(0);
    Require(server::Has(before.shards(i).in_sync(), primary), "a stale copy has been promoted");
    if (server::FindMember(*state, primary)->address_distrusted()) continue;
    Require(map.servers(static_cast<int>(map.owners(i))) == server::AddressOf(*state, primary),
            "the map names another owner");
  }
}

std::vector<std::string> StateSeeds() {
  server::ClusterState state;
  state.set_format(server::kStateFormat);
  state.set_replicas(2);
  for (uint64_t id = 1; id <= 4; ++id) {
    server::MemberState& member = *state.add_members();
    member.set_id(id);
    member.set_address("server:" + std::to_string(id));
    member.set_draining(id == 3);
    member.set_down_since_ms(id == 2 ? 90'000 : 0);
    server::ShardState& shard = *state.add_shards();
    shard.add_in_sync(id);
    shard.add_in_sync(id % 4 + 1);
    *shard.mutable_wanted() = shard.in_sync();
  }
  return {"\x0d" + state.SerializeAsString(), "\x01" + state.SerializeAsString()};
}

const bool kStateRegistered = Register({"state", RunState, StateSeeds});

}  // namespace
}  // namespace rowbank::fuzz
