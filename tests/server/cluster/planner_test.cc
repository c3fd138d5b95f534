#include "server/cluster/planner.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "server/cluster/promotion.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

using testing::ElementsAre;

constexpr absl::Duration kRebuildAfter = absl::Minutes(1);

class Planner : public testing::Test {
 protected:
  // Member 1 has every shard.
  void Found(int shards, int replicas) {
    state_.Clear();
    alive_.clear();
    state_.set_format(kStateFormat);
    state_.set_replicas(replicas);
    Join(1);
    for (int i = 0; i < shards; ++i) {
      ShardState& shard = *state_.add_shards();
      shard.add_in_sync(1);
      shard.add_wanted(1);
    }
  }
  void Join(uint64_t id) {
    MemberState& member = *state_.add_members();
    member.set_id(id);
    member.set_address("server:" + std::to_string(id));
    alive_.push_back(id);
  }
  void Replan() { Plan(state_, alive_, now_, kRebuildAfter); }
  // Does what the primaries would, and returns the copies that were made.
  int Settle() {
    Replan();
    int made = 0;
    for (ShardState& shard : *state_.mutable_shards()) {
      for (const uint64_t id : shard.wanted()) made += Has(shard.in_sync(), id) ? 0 : 1;
      *shard.mutable_in_sync() = shard.wanted();
      shard.clear_to_compare();
    }
    return made;
  }
  // The most that one member has, less the fewest.
  int Spread(bool primaries) const {
    std::map<uint64_t, int> counts;
    for (const uint64_t id : alive_) counts[id] = 0;
    for (const ShardState& shard : state_.shards()) {
      for (int i = 0; i < (primaries ? 1 : shard.wanted_size()); ++i) ++counts[shard.wanted(i)];
    }
    const auto [least, most] =
        std::ranges::minmax_element(counts, {}, [](auto one) { return one.second; });
    return most->second - least->second;
  }

  ClusterState state_;
  std::vector<uint64_t> alive_;
  absl::Time now_ = absl::FromUnixSeconds(1'000'000);
};

TEST_F(Planner, KeepsCopiesApartAndEvenAsServersComeAndGo) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const auto replicas = static_cast<int>(1 + random() % 3);
    Found(static_cast<int>(1 + random() % 40), replicas);
    for (uint64_t id = 2; id < 12; ++id) {
      if (std::ssize(alive_) > replicas && replicas > 1 && random() % 3 == 0) {
        alive_.erase(alive_.begin() + static_cast<int>(random() % alive_.size()));
        Replan();
        now_ += kRebuildAfter;
      } else {
        Join(id);
      }
      Settle();
      ASSERT_OK(ParseState(state_.SerializeAsString()));
      for (const ShardState& shard : state_.shards()) {
        ASSERT_EQ(shard.wanted_size(), std::min<int>(replicas, alive_.size()));
      }
      ASSERT_LE(Spread(/*primaries=*/false), 1);
      ASSERT_LE(Spread(/*primaries=*/true), 2);
      ASSERT_FALSE(Place(state_)) << "the plan keeps changing";
    }
  }
}

TEST_F(Planner, MovesOnlyTheShareOfANewServer) {
  Found(16, 2);
  for (const uint64_t id : {2, 3}) Join(id);
  Settle();
  Join(4);
  EXPECT_EQ(Settle(), 16 * 2 / 4);
}

TEST_F(Planner, PromotesTheNextCopyInSyncAndRebuildsOnlyAfterAWhile) {
  Found(1, 2);
  Join(2);
  Settle();
  Join(3);
  const ShardState& shard = state_.shards(0);
  ASSERT_THAT(shard.in_sync(), ElementsAre(1, 2));
  std::erase(alive_, 1);
  Replan();
  EXPECT_THAT(shard.in_sync(), ElementsAre(2));
  EXPECT_EQ(shard.epoch(), 1);
  EXPECT_FALSE(Has(shard.wanted(), 3));
  now_ += kRebuildAfter;
  Replan();
  EXPECT_THAT(shard.wanted(), ElementsAre(2, 3));
  EXPECT_THAT(shard.to_compare(), ElementsAre(1));
  EXPECT_NE(FindMember(state_, 1), nullptr);
  Settle();
  Replan();
  EXPECT_EQ(FindMember(state_, 1), nullptr);
}

TEST_F(Planner, WaitsForTheLastCopyInSyncHoweverLong) {
  Found(1, 2);
  Join(2);
  alive_ = {2};
  Replan();
  now_ += 100 * kRebuildAfter;
  Replan();
  EXPECT_THAT(state_.shards(0).in_sync(), ElementsAre(1));
  EXPECT_NE(FindMember(state_, 1), nullptr);
}

TEST_F(Planner, PromotesTheLatestCopyUnlessItHasMissedChangesOfTheCatalog) {
  Found(2, 3);
  for (const uint64_t id : {2, 3}) Join(id);
  alive_ = {2, 3};
  Replan();
  // Shard, member, epoch, position, version of the catalog, last generation.
  std::vector<CopyReport> copies = {{0, 2, 4, 90, 7, 3}, {0, 3, 5, 80, 7, 3}};
  const auto promote = [&] {
    ClusterState changed = state_;
    const absl::Status status = Promote(changed, copies).status();
    if (status.ok()) state_ = changed;
    return status;
  };
  EXPECT_ERROR(promote(), kFailedPrecondition, "any copy of shard 1");
  copies.push_back({1, 2, 5, 10, 5, 3});
  EXPECT_ERROR(promote(), kFailedPrecondition, "shard 1", "list of tables");
  copies.back().catalog_version = 8;
  EXPECT_ERROR(promote(), kFailedPrecondition, "shard 0", "list of tables");
  copies.back().catalog_version = 6;
  ASSERT_OK(promote());
  EXPECT_THAT(state_.shards(0).in_sync(), ElementsAre(3));
  EXPECT_THAT(state_.shards(1).in_sync(), ElementsAre(2));
  EXPECT_EQ(state_.shards(1).stranded_through(), 3);
}

TEST_F(Planner, RefusesToDrainAServerThatItLacks) {
  Found(1, 1);
  EXPECT_ERROR(Drain(state_, "server:9", false), kNotFound, "server:9");
}

TEST_F(Planner, RefusesAStateThatIsNewerOrBreaksTheRules) {
  Found(1, 1);
  ClusterState changed = state_;
  changed.set_format(kStateFormat + 1);
  EXPECT_ERROR(ParseState(changed.SerializeAsString()), kFailedPrecondition, "newer");
  changed = state_;
  changed.mutable_shards(0)->clear_in_sync();
  EXPECT_ERROR(ParseState(changed.SerializeAsString()), kDataLoss, "damaged");
  changed = state_;
  changed.mutable_shards(0)->add_wanted(9);
  EXPECT_ERROR(ParseState(changed.SerializeAsString()), kDataLoss, "damaged");
  changed = state_;
  *changed.add_members() = state_.members(0);
  EXPECT_ERROR(ParseState(changed.SerializeAsString()), kDataLoss, "damaged");
  EXPECT_ERROR(ParseState("another program's"), kDataLoss, "--etcd-prefix");
}

}  // namespace
}  // namespace rowbank::server
