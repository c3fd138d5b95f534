#include "client/engine/split.h"

#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "core/ids.h"
#include "gtest/gtest.h"
#include "proto/protocol.h"

namespace rowbank::client {
namespace {

std::shared_ptr<const Plan> PlanOf(size_t count, int shards) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), -5);
  return *Plan::Make({.name = "t", .dim = 1}, shards, ids);
}

TEST(Split, SendsEachIdOnceToItsShardWithinTheWeights) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    std::vector<int> owners(1 + random() % 20);
    for (int& owner : owners) owner = static_cast<int>(random() % 3);
    const int shards = static_cast<int>(owners.size());
    std::vector<std::shared_ptr<const Plan>> plans(1 + random() % 4);
    std::vector<Share> shares;
    std::vector<std::vector<int>> sent;
    for (auto& plan : plans) {
      plan = PlanOf(random() % 2000, shards);
      shares.push_back({plan.get(), 36 + random() % (size_t{1} << random() % 20)});
      sent.emplace_back(plan->distinct().size());
    }

    std::map<int, uint32_t> part_counts;
    for (const Message& message : Split(shares, owners)) {
      size_t message_weight = 0;
      for (const Part& part : message.parts) {
        ASSERT_EQ(owners[part.shard], message.server);
        ASSERT_EQ(part.number, part_counts[part.shard]++);
        size_t weight = 0;
        for (const auto [share, begin, count] : part.segments) {
          weight += count * shares[share].row_weight;
          for (uint32_t i = begin; i < begin + count; ++i) {
            ASSERT_EQ(ShardOf(plans[share]->distinct()[i], shards), part.shard);
            ++sent[share][i];
          }
        }
        ASSERT_GT(weight, 0);
        ASSERT_LE(weight, wire::kMaxPartWeight);
        message_weight += weight;
      }
      ASSERT_LE(message_weight, wire::kMaxMessageWeight);
    }
    for (const std::vector<int>& times : sent) ASSERT_EQ(times, std::vector<int>(times.size(), 1));
  }
}

TEST(Split, MakesOneMessageForEachServerOfASmallCall) {
  const auto plan = PlanOf(1000, 6);
  const Share shares[] = {{plan.get(), 288}, {plan.get(), 36}};
  EXPECT_EQ(Split(shares, std::vector{0, 1, 2, 0, 1, 2}).size(), 3);
}

TEST(Split, SendsAnEmptyCallOnlyWhereItIsAskedTo) {
  const auto plan = PlanOf(0, 3);
  const std::vector<int> owners = {0, 1, 2};
  Share share = {plan.get(), 36};
  EXPECT_TRUE(Split({&share, 1}, owners).empty());
  EXPECT_EQ(Split({&share, 1}, owners, /*to_every_shard=*/true).size(), 3);
  share.always_sent = true;
  const std::vector<Message> messages = Split({&share, 1}, owners);
  ASSERT_EQ(messages.size(), 1);
  EXPECT_EQ(messages[0].parts.at(0).segments.at(0).count, 0);
}

}  // namespace
}  // namespace rowbank::client
