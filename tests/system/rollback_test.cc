// Volumes and etcd that are put back to older copies, and clusters that are cloned from them.
#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "rowbank/changes.h"
#include "rowbank/v1/rowbank.pb.h"
#include "tests/support/cluster_status.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using testing::Each;
using testing::HasSubstr;

class Rollback : public testing::Test {
 protected:
  Rollback() {
    AwaitSettled(cluster_, 2);
    Push(1);
  }

  void Push(int times, int server = 0) const {
    const Table table = cluster_.Connect(server).CreateTable(CountingSpec("t")).value();
    for (int i = 0; i < times; ++i) ASSERT_OK(table.Push({ids_, Floats(64, -1)}));
  }
  Floats Rows(int server) const {
    return Read(cluster_.Connect(server).OpenTable("t").value(), ids_);
  }
  // Waits until every shard is stopped with that problem.
  void AwaitProblem(int asked, const std::string& words) const {
    AwaitStatus(cluster_, asked, [&](const v1::ClusterStatus& status) {
      return std::ranges::all_of(status.shards(), [&](const v1::ClusterStatus::Shard& shard) {
        return !shard.serving() && shard.problem().find(words) != std::string::npos;
      });
    });
  }
  // Until the shards no longer wait for a copy that has left.
  void AwaitFloor(int primary) const {
    Push(0, primary);
    ASSERT_TRUE(Eventually([&] {
      return std::ranges::all_of(SavedState(cluster_, primary).shards(), [](const auto& shard) {
        return shard.in_sync_size() == 1 && shard.to_compare().empty();
      });
    }));
  }

  const Ids ids_ = Range(0, 64);
  EtcdCluster etcd_;
  Cluster cluster_{2, EtcdFlags(etcd_, {"--shards=2"})};
  TempDir old_;
};

TEST_F(Rollback, AnOldVolumeThatStartsFirstWaitsAndThenGivesWay) {
  cluster_.CopyVolume(1, old_ / "1");
  Push(19);
  cluster_.KillAll();
  cluster_.RestoreVolume(1, old_ / "1");
  cluster_.Start(1);
  AwaitProblem(1, "waiting for " + cluster_.address(0));
  EXPECT_THAT(Cli(cluster_, 1, {"cluster", "status"}), HasSubstr("rowbank cluster promote"));
  cluster_.Start(0);
  EXPECT_THAT(Rows(1), Each(20));
  AwaitSettled(cluster_, 2);
  cluster_.Kill(0);
  EXPECT_THAT(Rows(1), Each(20));
}

TEST_F(Rollback, AnOldVolumeThatTakesTheOtherServersAddressWaitsForItToo) {
  cluster_.CopyVolume(0, old_ / "0");
  Push(1);
  cluster_.KillAll();
  cluster_.RestoreVolume(0, cluster_.data(1));
  cluster_.RestoreVolume(1, old_ / "0");
  cluster_.Start(1);
  AwaitProblem(1, "waiting for");
  cluster_.Start(0);
  EXPECT_THAT(Rows(1), Each(2));
}

TEST_F(Rollback, AnOldVolumeThatStartsLastIsBroughtUpToDate) {
  cluster_.CopyVolume(1, old_ / "1");
  Push(1);
  cluster_.KillAll();
  cluster_.RestoreVolume(1, old_ / "1");
  for (const int server : {0, 1}) cluster_.Start(server);
  EXPECT_THAT(Rows(1), Each(2));
  AwaitSettled(cluster_, 2);
  cluster_.Kill(0);
  EXPECT_THAT(Rows(1), Each(2));
}

TEST_F(Rollback, AnOldVolumeOfTheLastCopyInSyncDoesNotOverwriteALaterOne) {
  cluster_.CopyVolume(0, old_ / "0");
  Push(4);
  ASSERT_EQ(cluster_.Terminate(1), 0);
  Push(1);
  AwaitFloor(0);
  cluster_.Kill(0);
  cluster_.RestoreVolume(0, old_ / "0");
  for (const int server : {0, 1}) cluster_.Start(server);
  AwaitProblem(0, "is an older one");
  EXPECT_THAT(Cli(cluster_, 0, {"cluster", "promote", "--yes"}), HasSubstr("shards: 0, 1."));
  EXPECT_THAT(Rows(0), Each(5));
}

TEST_F(Rollback, OfEtcdLosesNothingThoughTheServerThatDiedFirstStartsFirst) {
  etcd_.Backup(old_ / "etcd");
  cluster_.Kill(0);
  Push(9, 1);
  ASSERT_EQ(cluster_.Terminate(1), 0);
  etcd_.Restore(old_ / "etcd");
  etcd_.Start();
  cluster_.Start(0);
  AwaitProblem(0, "waiting for " + cluster_.address(1));
  cluster_.Start(1);
  EXPECT_THAT(cluster_.process(1).err(), HasSubstr("etcd had lost version"));
  EXPECT_THAT(Rows(0), Each(10));
  AwaitSettled(cluster_, 2);
  cluster_.Kill(1);
  EXPECT_THAT(Rows(0), Each(10));
}

TEST_F(Rollback, OfEtcdIsUndoneByServersThatRun) {
  etcd_.Backup(old_ / "etcd");
  cluster_.Kill(0);
  Push(2, 1);
  etcd_.Restore(old_ / "etcd");
  etcd_.Start();
  EXPECT_TRUE(cluster_.process(1).WaitForOutput("etcd had lost version"));
  cluster_.Start(0);
  AwaitSettled(cluster_, 2);
  etcd_.Wipe();
  etcd_.Start();
  Push(1);
  ASSERT_TRUE(Eventually([&] { return Rebalance(cluster_).ok(); }));
  AwaitSettled(cluster_, 2);
  cluster_.Kill(1);
  EXPECT_THAT(Rows(0), Each(4));
}

TEST_F(Rollback, TheStaleServerMayBeTheOneToRestoreEtcd) {
  cluster_.Kill(0);
  Push(9, 1);
  ASSERT_EQ(cluster_.Terminate(1), 0);
  etcd_.Wipe();
  etcd_.Start();
  cluster_.Launch(0);
  EXPECT_EQ(cluster_.process(0).Wait(), 1);
  EXPECT_THAT(cluster_.process(0).err(), HasSubstr("--restore-etcd"));
  cluster_.SetFlags(EtcdFlags(etcd_, {"--shards=2", "--restore-etcd"}));
  cluster_.Start(0);
  cluster_.SetFlags(EtcdFlags(etcd_, {"--shards=2"}));
  cluster_.Start(1);
  EXPECT_THAT(Rows(0), Each(10));
  AwaitSettled(cluster_, 2);
}

TEST_F(Rollback, RestoringEtcdOverAnotherClusterSaysSo) {
  cluster_.KillAll();
  etcd_.Wipe();
  etcd_.Start();
  const Cluster blank(1, EtcdFlags(etcd_));
  cluster_.SetFlags(EtcdFlags(etcd_, {"--shards=2", "--restore-etcd"}));
  cluster_.Launch(0);
  EXPECT_EQ(cluster_.process(0).Wait(), 1);
  EXPECT_THAT(cluster_.process(0).err(), HasSubstr("etcd has another cluster"));
  EXPECT_THAT(cluster_.process(0).err(), testing::Not(HasSubstr("--restore-etcd")));
}

// Server 0 sleeps through the other's last write and through etcd's rollback, so nothing that it
// can ask knows of that write.
TEST_F(Rollback, ForkedCopiesAreBothKeptUntilAnOperatorChooses) {
  etcd_.Backup(old_ / "etcd");
  cluster_.process(0).Signal(SIGSTOP);
  Push(1, 1);
  AwaitFloor(1);
  cluster_.Kill(1);
  etcd_.Restore(old_ / "etcd");
  etcd_.Start();
  cluster_.process(0).Signal(SIGCONT);
  Push(5);
  cluster_.Start(1);
  AwaitProblem(0, "have forked");
  EXPECT_TRUE(HasTrouble(cluster_, 0, "forked_copy") || HasTrouble(cluster_, 1, "forked_copy"));
  EXPECT_THAT(Cli(cluster_, 0, {"cluster", "promote", "--yes"}), HasSubstr("--from"));
  EXPECT_THAT(Cli(cluster_, 0, {"cluster", "promote", "--yes", "--from", cluster_.address(1)}),
              HasSubstr("shards: 0, 1."));
  EXPECT_THAT(Rows(0), Each(2));
  AwaitSettled(cluster_, 2);
  cluster_.Kill(1);
  EXPECT_THAT(Rows(0), Each(2));
}

class Clone : public Rollback {
 protected:
  // A shard's only copy is then on a server that is down in the clone.
  Clone() {
    EXPECT_OK(Rebalance(cluster_, /*replicas=*/1));
    AwaitSettled(cluster_, 2);
    AwaitFloor(0);
  }

  // Starts the copy of server 0 alone, and then with that of server 1.
  void ExpectApart(const std::vector<std::string>& flags) {
    Cluster clone(0, flags);
    for (const int server : {0, 1}) clone.RestoreVolume(clone.Add(), old_ / std::to_string(server));
    clone.Start(0);
    const v1::ShardMap map = PlainClient(clone.address())
                                 .Call<v1::ShardMap>("GetShardMap", v1::GetShardMapRequest())
                                 .value();
    EXPECT_THAT(map.servers(), testing::ElementsAre(clone.address()));
    clone.Start(1);
    const Table table = clone.Connect().OpenTable("t").value();
    ASSERT_OK(table.Push({ids_, Floats(64, -1000)}));
    EXPECT_THAT(Read(table, ids_), Each(1001));
    EXPECT_THAT(Rows(0), Each(1));

    for (const int server : {0, 1}) ASSERT_EQ(clone.Terminate(server), 0);
    cluster_.Kill(0);
    cluster_.RestoreVolume(0, clone.data(0));
  }
};

TEST_F(Clone, UnderAnotherPrefixNeverReachesTheOriginal) {
  for (const int server : {0, 1}) cluster_.CopyVolume(server, old_ / std::to_string(server));
  ExpectApart(EtcdFlags(etcd_, {"--shards=2", "--etcd-prefix=/staging/", "--restore-etcd"}));
  // Nor can its directory bring the clone's writes into the original.
  cluster_.Launch(0);
  EXPECT_EQ(cluster_.process(0).Wait(), 1);
  EXPECT_THAT(cluster_.process(0).err(), HasSubstr("clone"));
}

TEST_F(Clone, WithACopyOfEtcdNeverReachesTheOriginal) {
  for (const int server : {0, 1}) cluster_.CopyVolume(server, old_ / std::to_string(server));
  etcd_.Backup(old_ / "etcd");
  EtcdCluster copy;
  copy.Restore(old_ / "etcd");
  copy.Start();
  ExpectApart(EtcdFlags(copy, {"--shards=2"}));
}

TEST(CursorRollback, IsRefusedByAnOlderCopyThatLacksAValueThatItHasGiven) {
  for (const bool writes_again : {false, true}) {
    Cluster cluster(1, {"--shards=1"});
    TableSpec spec = CountingSpec("t");
    spec.keep_changes_seconds = 3600;
    const Table table = cluster.Connect().CreateTable(spec).value();
    std::string cursor;
    const auto follow = [&]() -> absl::Status {
      RB_ASSIGN_OR_RETURN(ChangeReader reader, ChangeReader::Open(table, cursor));
      for (bool caught_up = false; !caught_up;) {
        RB_ASSIGN_OR_RETURN(const ChangeBatch batch, reader.Next());
        cursor = batch.cursor;
        caught_up = batch.caught_up;
      }
      return absl::OkStatus();
    };
    ASSERT_OK(follow());
    ASSERT_OK(table.Assign({Ids{1}, Floats{2}}));
    const TempDir old;
    cluster.CopyVolume(0, old / "0");
    ASSERT_OK(table.Assign({Ids{1}, Floats{3}}));  // The row is listed already.
    ASSERT_OK(follow());
    cluster.Kill();
    cluster.Start();
    ASSERT_OK(follow()) << "a restart alone must not end a cursor";
    cluster.Kill();
    cluster.RestoreVolume(0, old / "0");
    cluster.Start();
    for (int i = 0; writes_again && i < 3; ++i) {
      ASSERT_OK(cluster.Connect().CreateTable(CountingSpec("other"), {.reset = true}));
    }
    EXPECT_ERROR(follow(), kOutOfRange, "older copy");
  }
}

}  // namespace
}  // namespace rowbank::test
