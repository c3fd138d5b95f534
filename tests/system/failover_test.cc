// Losing servers, and etcd, while clients go on.
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "absl/time/clock.h"
#include "rowbank/changes.h"
#include "tests/support/band.h"
#include "tests/support/cluster_status.h"
#include "tests/support/counter.h"
#include "tests/support/damage.h"
#include "tests/support/range.h"

namespace rowbank::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class Failover : public testing::Test {
 protected:
  explicit Failover(int servers = 3, std::vector<std::string> flags = {})
      : cluster_(servers, EtcdFlags(etcd_, std::move(flags))),
        first_(AwaitSettled(cluster_, servers)) {}

  int Primary(int shard = 0) const { return PrimaryOf(cluster_, first_, shard); }
  int After(int server) const { return (server + 1) % cluster_.size(); }
  void Replace(int server) {
    cluster_.Kill(server);
    cluster_.Wipe(server);
    cluster_.Start(server);
    AwaitSettled(cluster_, cluster_.size(), server);
  }

  EtcdCluster etcd_;
  Cluster cluster_;
  const v1::ClusterStatus first_;
};

// The replica's builder reaches etcd just after the primary has decided to go on without it.
TEST(Joining, AReplicaThatIsDroppedAsItJoinsIsNotLeftInTheInSyncSet) {
  EtcdCluster etcd;
  Cluster cluster(1, EtcdFlags(etcd, {"--shards=1", "--failover-after=2s"}));
  cluster.Kill(0);
  cluster.Launch(0, {"ROWBANK_TEST_KILL_AT=in_sync.:2:slow"});
  AwaitSettled(cluster, 1);
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t")));

  // It falls silent, but stays up.
  cluster.SetFlags(EtcdFlags(etcd, {"--shards=1", "--failover-after=5m"}));
  const int joiner = cluster.Add();
  cluster.Start(joiner);
  ASSERT_TRUE(cluster.process(0).WaitForOutput("waiting at the kill point in_sync.adding"));
  cluster.process(joiner).Signal(SIGSTOP);
  ASSERT_OK(table.Push({Ids{1}, Floats{-1}}));
  ASSERT_OK_AND_ASSIGN(const v1::ClusterStatus status, AskStatus(cluster));
  ASSERT_THAT(CopiesOn(cluster, status), ElementsAre(1, 0));

  cluster.process(joiner).Signal(SIGCONT);
  AwaitSettled(cluster, 2);
  ASSERT_EQ(cluster.Terminate(0), 0);
  EXPECT_THAT(Read(cluster.Connect(joiner).OpenTable("t").value(), {1}), ElementsAre(1));
}

TEST_F(Failover, EachServerInTurnMayLoseItsDisk) {
  EXPECT_THAT(CopiesOn(cluster_, first_), ElementsAre(4, 4, 4));
  Counter counter(cluster_);
  for (int server = 0; server < 3; ++server) {
    ASSERT_TRUE(counter.AwaitProgress());
    Replace(server);
  }
  counter.Finish();
  counter.Check(cluster_.Connect());
}

TEST_F(Failover, ALostCopyIsRebuiltElsewhere) {
  Counter counter(cluster_);
  ASSERT_TRUE(counter.AwaitProgress());
  cluster_.Kill(0);
  ASSERT_TRUE(counter.AwaitProgress());
  AwaitStatus(cluster_, 1, [](const v1::ClusterStatus& status) {
    return !std::ranges::all_of(status.servers(), &v1::ClusterStatus::Server::up);
  });
  ASSERT_OK(Rebalance(cluster_, 0, 1));  // It does not wait for --rebuild-after.
  EXPECT_THAT(CopiesOn(cluster_, AwaitSettled(cluster_, 2, 1)), ElementsAre(0, 6, 6));
  cluster_.Kill(1);
  ASSERT_TRUE(counter.AwaitProgress());
  counter.Finish();
  counter.Check(cluster_.Connect(2));
}

TEST_F(Failover, AServerThatReturnsGetsOnlyWhatItMissed) {
  const Bank bank = cluster_.Connect();
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(CountingSpec("t", 64)));
  ASSERT_OK(table.Assign({Range(0, 6000), Floats(size_t{6000} * 64, 1)}));
  cluster_.Kill(2);
  ASSERT_OK(table.Push({Range(0, 100), Floats(size_t{100} * 64, 1)}));
  cluster_.Start(2);
  AwaitSettled(cluster_, 3);
  // A shard's files have 250 KiB.
  const std::string logs = cluster_.process(0).err() + cluster_.process(1).err();
  EXPECT_THAT(logs.substr(logs.rfind("is in sync, after")),
              testing::ContainsRegex("^is in sync, after [0-9]{1,2}(\\.[0-9]+)? ?(B|KiB)"));
  Replace(0);
  Replace(1);
  EXPECT_THAT(Read(table, Range(0, 100)), Each(0));
  EXPECT_THAT(Read(table, Range(100, 5900)), Each(1));
}

TEST_F(Failover, ACopyThatCannotRedoTheGradientsThatItMissedIsReplaced) {
  const Ids ids = Range(0, 6000);
  const Floats ones(ids.size() * 64, 1);
  ASSERT_OK_AND_ASSIGN(const Table table, cluster_.Connect().CreateTable(CountingSpec("t", 64)));
  ASSERT_OK(table.ScatterAdd({ids, ones}));
  ASSERT_EQ(cluster_.Terminate(2), 0);
  int damaged = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(cluster_.data(2))) {
    if (file.path().extension() != ".sst" || file.file_size() < 100'000) continue;
    Flip(file.path(), file.file_size() / 2);
    ++damaged;
  }
  ASSERT_EQ(damaged, 4);
  ASSERT_OK(table.Push({ids, Floats(ones.size(), -1)}));
  cluster_.Start(2);
  AwaitSettled(cluster_, 3);
  // No attempt to bring a copy in sync has failed for the damage.
  EXPECT_THAT(cluster_.process(0).err() + cluster_.process(1).err(),
              testing::Not(HasSubstr("checksum mismatch")));
  Replace(0);
  Replace(1);
  EXPECT_THAT(Read(table, ids), Each(2));
}

TEST_F(Failover, APausedPrimaryAnswersNoReadOnceItIsReplaced) {
  const Bank writer = cluster_.Connect();
  ASSERT_OK_AND_ASSIGN(const Table table, writer.CreateTable(CountingSpec("t")));
  // This client has the old map, and nothing tells it of the new one but the old primary.
  ASSERT_OK_AND_ASSIGN(const Table stale, cluster_.Connect().OpenTable("t"));
  ASSERT_THAT(Read(stale, Range(0, 64)), Each(0));
  cluster_.process(Primary()).Signal(SIGSTOP);
  ASSERT_OK(table.Push({Range(0, 64), Floats(64, -1)}));
  etcd_.Kill();
  for (const int other : {After(Primary()), After(After(Primary()))}) {
    cluster_.process(other).Signal(SIGSTOP);
  }
  cluster_.process(Primary()).Signal(SIGCONT);
  for (int64_t id = 0; id < 16; ++id) {
    float value = 0;
    EXPECT_ERROR(stale.Lookup({&id, 1}, {&value, 1}, {.timeout = absl::Milliseconds(100)}),
                 kDeadlineExceeded);
  }
  for (int server = 0; server < 3; ++server) cluster_.process(server).Signal(SIGCONT);
  etcd_.Start();
  EXPECT_THAT(Read(stale, Range(0, 64)), Each(1));
}

TEST_F(Failover, TrainingGoesOnWhileEtcdIsAway) {
  Counter counter(cluster_);
  etcd_.Kill();
  const v1::ClusterStatus status =
      AwaitStatus(cluster_, 0, [](const auto& now) { return !now.etcd_error().empty(); });
  EXPECT_THAT(status.etcd_error(), HasSubstr(etcd_.endpoints()));
  absl::SleepFor(absl::Seconds(3));  // Longer than any lease.
  ASSERT_TRUE(counter.AwaitProgress());
  EXPECT_OK(cluster_.Connect(1).CreateTable(CountingSpec("new")));
  EXPECT_OK(cluster_.Connect(2).CreateSnapshot("s"));
  EXPECT_ERROR(Drain(cluster_, 0), kUnavailable, "etcd");
  etcd_.Start();
  AwaitSettled(cluster_, 3);
  Replace(0);
  counter.Finish();
  counter.Check(cluster_.Connect());
}

TEST_F(Failover, SnapshotsBackupsAndCursorsOutliveEveryServerThatHadThem) {
  const Bank bank = cluster_.Connect();
  const Ids ids = Range(0, 200);
  TableSpec spec = CountingSpec("t");
  spec.keep_changes_seconds = 3600;
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(spec));
  ASSERT_OK(CreateBand(bank, CountingSpec("band", 8), 50, 4));
  ASSERT_OK(table.Assign({ids, Floats(200, 1)}));
  ASSERT_OK(bank.CreateSnapshot("ones"));
  std::string cursor;
  const auto follow = [&] {
    std::map<int64_t, float> changed;
    ChangeReader reader = ChangeReader::Open(table, cursor).value();
    for (bool caught_up = false; !caught_up;) {
      const ChangeBatch batch = reader.Next().value();
      for (size_t i = 0; i < batch.ids.size(); ++i) changed[batch.ids[i]] = batch.values[i];
      cursor = batch.cursor;
      caught_up = batch.caught_up;
    }
    return changed;
  };
  EXPECT_EQ(follow().size(), 200);
  for (int server = 0; server < 3; ++server) {
    ASSERT_OK(table.Assign({Ids{server}, Floats{7}}));
    Replace(server);
    EXPECT_THAT(follow(), ElementsAre(testing::Pair(server, 7)));
  }
  const TempDir folder;
  ASSERT_OK(bank.Backup(folder / "backup", {.snapshot = "ones"}));
  ASSERT_OK(bank.RestoreBackup(folder / "backup", {.tables = {{"t", "from the backup"}}}));
  ASSERT_OK(bank.RestoreSnapshot("ones"));
  for (const char* name : {"t", "from the backup"}) {
    EXPECT_THAT(Read(bank.OpenTable(name).value(), ids), Each(1));
  }
  ASSERT_OK(bank.DeleteSnapshot("ones"));
}

TEST_F(Failover, ACopyThatIsDamagedIsReplaced) {
  Counter counter(cluster_);
  ASSERT_TRUE(counter.AwaitProgress());
  counter.Finish();
  ASSERT_EQ(cluster_.Terminate(0), 0);
  int damaged = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(cluster_.data(0))) {
    if (file.path().extension() != ".sst") continue;
    std::filesystem::resize_file(file, 10);
    ++damaged;
  }
  ASSERT_GT(damaged, 0);
  cluster_.Start(0);
  AwaitSettled(cluster_, 3);
  Replace(1);
  Replace(2);
  counter.Check(cluster_.Connect());
}

class FailoverOfTwo : public Failover {
 protected:
  FailoverOfTwo() : Failover(2) {}

  void ExpectNoAnswer(int server) const {
    float value = 0;
    EXPECT_ERROR(table_.Lookup(Ids{0}, {&value, 1}, {.timeout = absl::Seconds(5)}),
                 kDeadlineExceeded);
    const v1::ClusterStatus status = AskStatus(cluster_, server).value();
    for (const auto& shard : status.shards()) EXPECT_FALSE(shard.serving());
  }

  const Ids ids_ = Range(0, 64);
  const Table table_ = cluster_.Connect().CreateTable(CountingSpec("t")).value();
};

TEST_F(FailoverOfTwo, ACopyThatMissedAWriteIsNeverPromoted) {
  cluster_.Kill(0);
  ASSERT_OK(table_.Assign({ids_, Floats(64, 1)}));
  cluster_.Kill(1);
  cluster_.Start(0);
  ExpectNoAnswer(0);
  cluster_.Start(1);
  EXPECT_THAT(Read(table_, ids_), Each(1));
}

TEST_F(FailoverOfTwo, ADirectoryThatWasPutBackToAnOlderCopyIsNotBelieved) {
  const TempDir backup;
  ASSERT_EQ(cluster_.Terminate(0), 0);
  std::filesystem::copy(cluster_.data(0), backup / "old", std::filesystem::copy_options::recursive);
  cluster_.Start(0);
  AwaitSettled(cluster_, 2);
  ASSERT_OK(table_.Assign({ids_, Floats(64, 1)}));
  cluster_.KillAll();
  cluster_.Wipe(0);
  std::filesystem::rename(backup / "old", cluster_.data(0));
  cluster_.Start(0);
  EXPECT_THAT(cluster_.process(0).err(), HasSubstr("may lack its last writes"));
  ExpectNoAnswer(0);
  cluster_.Start(1);
  EXPECT_THAT(Read(table_, ids_), Each(1));
}

TEST_F(FailoverOfTwo, AFollowerThatWasPutBackWithinItsRunCatchesUpThoughNothingIsWritten) {
  const TempDir backup;
  cluster_.process(0).Signal(SIGSTOP);
  std::filesystem::copy(cluster_.data(0), backup / "old", std::filesystem::copy_options::recursive);
  cluster_.process(0).Signal(SIGCONT);
  ASSERT_OK(table_.Assign({ids_, Floats(64, 1)}));
  absl::SleepFor(absl::Seconds(2));  // An idle shard keeps a follower that is away.
  ASSERT_EQ(cluster_.Terminate(0), 0);
  absl::SleepFor(absl::Seconds(1));
  cluster_.Wipe(0);
  std::filesystem::rename(backup / "old", cluster_.data(0));
  cluster_.Start(0);
  AwaitStatus(cluster_, 1, [](const v1::ClusterStatus& status) {
    return std::ranges::all_of(status.shards(), [](const v1::ClusterStatus::Shard& shard) {
      return std::ranges::count_if(shard.copies(), [](const v1::ClusterStatus::Copy& copy) {
               return copy.has_lag() && copy.lag() == 0;
             }) == 2;
    });
  });
  AwaitSettled(cluster_, 2);
  cluster_.Kill(1);
  EXPECT_THAT(Read(table_, ids_), Each(1));
}

TEST_F(FailoverOfTwo, AnOperatorMayPromoteCopiesThatMissedWrites) {
  const auto promote = [&](const char* flag) {
    AwaitStatus(cluster_, 0, [](const v1::ClusterStatus& status) {
      return !std::ranges::all_of(status.servers(), &v1::ClusterStatus::Server::up);
    });
    Process cli(
        {ProgramPath("rowbank"), "cluster", "promote", flag, "--server", cluster_.address()});
    cli.Wait();
    return cli.out() + cli.err();
  };
  ASSERT_OK(table_.Assign({ids_, Floats(64, 1)}));
  cluster_.Kill(0);
  ASSERT_OK(table_.Assign({ids_, Floats(64, 2)}));
  cluster_.Kill(1);
  cluster_.Start(0);
  EXPECT_THAT(promote("--json"), HasSubstr("--yes"));
  EXPECT_THAT(promote("--yes"), HasSubstr("shards: 0, 1, 2, 3, 4, 5."));
  EXPECT_THAT(Read(table_, ids_), Each(1));
  ASSERT_OK(table_.Push({ids_, Floats(64, -2)}));
  cluster_.Start(1);
  AwaitSettled(cluster_, 2);
  cluster_.Kill(0);
  EXPECT_THAT(Read(table_, ids_), Each(3));
}

TEST_F(FailoverOfTwo, ACopyWhoseListOfTablesIsDamagedIsReplacedOnce) {
  const std::string name(200, 'n');
  ASSERT_OK(cluster_.Connect().CreateTable(CountingSpec(name)));
  // So that the name is not in the block that the store reads as it opens.
  ASSERT_OK(table_.Assign({Range(0, 20'000), Floats(20'000, 1)}));
  ASSERT_OK(cluster_.Connect().CreateTable(CountingSpec("last")));
  absl::SleepFor(absl::Seconds(1));
  ASSERT_EQ(cluster_.Terminate(0), 0);
  int damaged = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(cluster_.data(0))) {
    if (file.path().extension() != ".sst") continue;
    const std::string bytes = ReadFile(file.path());
    if (const size_t at = bytes.rfind(name); at != std::string::npos) {
      std::fstream(file.path()).seekp(static_cast<std::streamoff>(at)) << 'm';
      ++damaged;
    }
  }
  ASSERT_GE(damaged, 6);
  cluster_.Start(0);
  EXPECT_TRUE(cluster_.process(0).WaitForOutput("the copy here is out of sync"));
  AwaitSettled(cluster_, 2);
  EXPECT_OK(cluster_.Connect().OpenTable(name));
}

TEST_F(FailoverOfTwo, AllMayBeKilledAtOnceWithEtcd) {
  ASSERT_OK(table_.Assign({ids_, Floats(64, 1)}));
  etcd_.Kill();
  for (const int server : {0, 1}) cluster_.Kill(server);
  for (const int server : {0, 1}) cluster_.Launch(server);
  EXPECT_TRUE(cluster_.process(0).WaitForOutput("waiting for etcd at " + etcd_.endpoints()));
  etcd_.Start();
  EXPECT_THAT(Read(table_, ids_), Each(1));
}

// As a rolling upgrade does. The restarted server has missed writes, and so has copies to catch up
// on.
TEST_F(Failover, TheNextServerMayBeKilledAsSoonAsTheLastIsReady) {
  Counter counter(cluster_);
  for (int server = 0; server < 3; ++server) {
    cluster_.Kill(server);
    ASSERT_TRUE(counter.AwaitProgress(absl::Seconds(30)));
    cluster_.Start(server);
    ASSERT_THAT(Cli(cluster_, server, {"ping", "--timeout=60s"}), HasSubstr("is ready"));
  }
  counter.Finish();
  counter.Check(cluster_.Connect());
}

class FailoverOfThreeCopies : public Failover {
 protected:
  FailoverOfThreeCopies() : Failover(3, {"--replicas=3"}) {}
};

TEST_F(FailoverOfThreeCopies, TwoServersMayBeLostAtOnce) {
  Counter counter(cluster_);
  ASSERT_TRUE(counter.AwaitProgress());
  for (const int server : {0, 1}) cluster_.Kill(server);
  ASSERT_TRUE(counter.AwaitProgress());
  counter.Finish();
  counter.Check(cluster_.Connect(2));
}

}  // namespace
}  // namespace rowbank::test
