// Servers with default flags whose disks hang, fill up or lose power.
#include <csignal>
#include <string>
#include <vector>

#include "tests/support/cluster_status.h"
#include "tests/support/counter.h"
#include "tests/support/eventually.h"
#include "tests/support/range.h"

namespace rowbank::test {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr auto kFaulty = Cluster::Disks::kFaulty;

TEST(HungDisk, IsReportedFailedOverFromAndTakenBack) {
  const EtcdCluster etcd;
  Cluster cluster(std::vector<Host>(2), EtcdFlags(etcd), kFaulty);
  AwaitSettled(cluster, 2);
  Counter counter(cluster);
  cluster.Inject(1, DiskFault::kHang);
  ASSERT_TRUE(cluster.process(1).WaitForOutput("has left a read or a write unanswered"));
  ASSERT_TRUE(counter.AwaitProgress(absl::Seconds(20)));
  EXPECT_TRUE(HasTrouble(cluster, 1, "disk_stalled"));
  EXPECT_THAT(Cli(cluster, 1, {"ping", "--timeout=1s"}), HasSubstr("its disk hangs"));
  cluster.Inject(1, DiskFault::kMend);
  AwaitSettled(cluster, 2);
  EXPECT_FALSE(HasTrouble(cluster, 1, "disk_stalled"));
  cluster.Kill(0);
  counter.Finish();
  counter.Check(cluster.Connect(1));
}

TEST(FullDisk, OfAPrimaryHandsTheShardToACopyThatHasRoom) {
  const EtcdCluster etcd;
  Cluster cluster(std::vector<Host>(2), EtcdFlags(etcd), kFaulty);
  AwaitSettled(cluster, 2);
  Counter counter(cluster);
  cluster.Inject(1, DiskFault::kKeepFull);
  const v1::ClusterStatus status = AwaitStatus(cluster, 0, [&](const v1::ClusterStatus& now) {
    return CopiesOn(cluster, now)[1] == 0 && !now.shards(0).problem().empty();
  });
  EXPECT_THAT(status.shards(0).problem(), HasSubstr("full"));
  EXPECT_THAT(Cli(cluster, 1, {"ping", "--timeout=1s"}), HasSubstr("not in sync yet"));
  ASSERT_TRUE(counter.AwaitProgress());
  cluster.Inject(1, DiskFault::kMend);
  AwaitSettled(cluster, 2);
  cluster.Kill(0);
  counter.Finish();
  counter.Check(cluster.Connect(1));
}

TEST(FullDisk, StillSendsItsShardsToANewServer) {
  const EtcdCluster etcd;
  Cluster cluster(std::vector<Host>(1), EtcdFlags(etcd, {"--replicas=1", "--shards=2"}), kFaulty);
  const Table table = cluster.Connect().CreateTable(CountingSpec("t", 64)).value();
  // Each shard's log has more than a checkpoint could write into the space of the reserve.
  const Ids ids = Range(0, 300'000);
  ASSERT_OK(table.Assign({ids, Floats(ids.size() * 64, 1)}));
  cluster.Inject(0, DiskFault::kFill);
  ASSERT_TRUE(Eventually([&] { return HasTrouble(cluster, 0, "disk_full"); }));
  cluster.Start(cluster.Add());
  ASSERT_OK(Drain(cluster, 0));
  EXPECT_THAT(CopiesOn(cluster, AwaitSettled(cluster, 2)), testing::ElementsAre(0, 2));
  ASSERT_OK(table.Push({Ids{0, 1, 2, 3}, Floats(size_t{4} * 64, 0)}));
  EXPECT_TRUE(Read(table, ids) == Floats(ids.size() * 64, 1));
}

// Cuts the power of all servers at once, in mid-training, and returns the pushes that were lost.
int LostByPowerCuts(Cluster& cluster) {
  const Ids ids = Range(0, 64);
  const Table table = cluster.Connect().CreateTable(CountingSpec("t")).value();
  float acknowledged = 0;
  int lost = 0;
  for (int cut = 0; cut < 3; ++cut) {
    for (int i = 0; i < 10; ++i, ++acknowledged) EXPECT_OK(table.Push({ids, Floats(64, -1)}));
    std::jthread under_way([&] { EXPECT_OK(table.Push({ids, Floats(64, -1)})); });
    absl::SleepFor(absl::Microseconds(700 * cut));
    for (int server = 0; server < cluster.size(); ++server)
      cluster.Inject(server, DiskFault::kHang);
    for (int server = 0; server < cluster.size(); ++server) cluster.CutPower(server);
    for (int server = 0; server < cluster.size(); ++server) cluster.Start(server);
    under_way.join();
    ++acknowledged;
    const Floats rows = Read(table, ids);
    EXPECT_THAT(rows, Each(testing::Le(acknowledged)));
    lost = std::max(lost, static_cast<int>(acknowledged - std::ranges::min(rows)));
  }
  return lost;
}

TEST(PowerLoss, OfALoneServerWithDefaultFlagsTakesNothing) {
  Cluster cluster(std::vector<Host>(1), {}, kFaulty);
  EXPECT_EQ(LostByPowerCuts(cluster), 0);
}

TEST(PowerLoss, OfAllServersOfAReplicatedClusterTakesNothing) {
  const EtcdCluster etcd;
  Cluster cluster(std::vector<Host>(3), EtcdFlags(etcd), kFaulty);
  AwaitSettled(cluster, 3);
  EXPECT_EQ(LostByPowerCuts(cluster), 0);
}

TEST(PowerLoss, TakesPushesFromAClusterThatDoesNotSyncAndItGoesOn) {
  const EtcdCluster etcd;
  Cluster cluster(std::vector<Host>(2), EtcdFlags(etcd, {"--no-sync"}), kFaulty);
  AwaitSettled(cluster, 2);
  EXPECT_GT(LostByPowerCuts(cluster), 0) << "the simulation must be able to lose something";
}

}  // namespace
}  // namespace rowbank::test
