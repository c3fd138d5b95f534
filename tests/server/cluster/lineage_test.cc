#include "server/cluster/lineage.h"

#include <random>
#include <vector>

#include "tests/support/plain_client.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

ClusterState TwoMembers() {
  return test::Parse<ClusterState>(
      "format: 1 replicas: 2 members {id: 1 address: 'a:1'} members {id: 2 address: 'b:1'} "
      "shards {identity: 7 epoch: 3 in_sync: [1, 2] wanted: [1, 2]}");
}

TEST(Lineage, AgreesWithTheTreeOfStatesThatRestoresMake) {
  std::mt19937_64 random(1);
  std::vector<ClusterState> states = {TwoMembers()};
  std::vector<size_t> parents = {0};
  for (uint64_t writer = 1; states.size() < 150;) {
    size_t parent = states.size() - 1;
    if (random() % 10 == 0) {
      parent = random() % states.size();
      writer += 3;  // Those that knew of a later state write no more.
    }
    states.push_back(states[parent]);
    parents.push_back(parent);
    Stamp(states.back(), writer + random() % 3);
  }
  for (size_t later = 0; later < states.size(); ++later) {
    std::vector<bool> is_ancestor(states.size());
    for (size_t i = later; !is_ancestor[i]; i = parents[i]) is_ancestor[i] = true;
    for (size_t earlier = 0; earlier < states.size(); ++earlier) {
      ASSERT_EQ(IsAncestor(states[earlier], states[later]), is_ancestor[earlier])
          << earlier << " and " << later;
    }
  }
}

TEST(Lineage, StaysSmallThroughManyRestarts) {
  ClusterState state = TwoMembers();
  Stamp(state, 1);
  const ClusterState early = state;
  for (uint64_t writer = 2; writer < 5000; ++writer) Stamp(state, writer);
  EXPECT_LT(state.ByteSizeLong(), 2500);
  EXPECT_TRUE(IsAncestor(early, state));
  EXPECT_FALSE(IsAncestor(state, early));
}

TEST(Lineage, AMergeDescendsFromBothAndHasTheCopiesOfBothCompared) {
  ClusterState one = TwoMembers();
  ClusterState other = one;
  for (auto [state, gone] : {std::pair(&one, 1), std::pair(&other, 2)}) {
    Leave(*state->mutable_shards(0), gone);
    state->mutable_shards(0)->clear_to_compare();
    Stamp(*state, gone);
  }
  ClusterState merged = Merge(one, other);
  Stamp(merged, 3);
  EXPECT_TRUE(IsAncestor(one, merged));
  EXPECT_TRUE(IsAncestor(other, merged));
  const ShardState& shard = merged.shards(0);
  EXPECT_THAT(shard.in_sync(), testing::ElementsAre(2));
  EXPECT_THAT(shard.to_compare(), testing::ElementsAre(1));
  EXPECT_GT(shard.doubted_epoch(), one.shards(0).epoch());
  EXPECT_OK(ParseState(merged.SerializeAsString()));
}

}  // namespace
}  // namespace rowbank::server
