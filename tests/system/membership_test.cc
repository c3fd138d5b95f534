// Servers that join and leave a cluster on etcd, and those that must not.
#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "client/api/access.h"
#include "client/api/session.h"
#include "client/ops/staged_tables.h"
#include "server/cluster/registry.h"
#include "server/config/options.h"
#include "tests/support/authority.h"
#include "tests/support/cluster_status.h"
#include "tests/support/counter.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"

namespace rowbank::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class Membership : public testing::Test {
 protected:
  static int Grow(Cluster& cluster) {
    const int server = cluster.Add();
    cluster.Start(server);
    return server;
  }

  static void ExpectRefusal(Cluster& cluster, int server, std::vector<std::string> flags,
                            const std::string& cause, int status = 1) {
    cluster.SetFlags(std::move(flags));
    cluster.Launch(server);
    EXPECT_EQ(cluster.process(server).Wait(), status) << cause;
    EXPECT_THAT(cluster.process(server).err(), HasSubstr(cause));
  }

  EtcdCluster etcd_;
};

TEST_F(Membership, ANewServerTakesItsShareAndADrainedOneKeepsNothing) {
  Cluster cluster(3, EtcdFlags(etcd_));
  AwaitSettled(cluster, 3);
  Counter counter(cluster);
  Grow(cluster);
  EXPECT_THAT(CopiesOn(cluster, AwaitSettled(cluster, 4)), ElementsAre(3, 3, 3, 3));
  ASSERT_OK(Drain(cluster, 0));
  const v1::ClusterStatus drained = AwaitSettled(cluster, 4);
  EXPECT_THAT(CopiesOn(cluster, drained), ElementsAre(0, 4, 4, 4));
  for (const auto& server : drained.servers()) {
    EXPECT_EQ(server.primaries(), server.draining() ? 0 : 2);
  }
  AwaitStatus(cluster, 0, [&](const v1::ClusterStatus&) {
    std::error_code vanished;
    return std::ranges::none_of(std::filesystem::directory_iterator(cluster.data(0), vanished),
                                [](const auto& entry) { return entry.is_directory(); });
  });
  EXPECT_EQ(cluster.Terminate(0), 0);
  ASSERT_TRUE(counter.AwaitProgress());
  counter.Finish();
  counter.Check(cluster.Connect(3));
}

TEST_F(Membership, ShardsWithOneCopyMoveWhileTheyAreWrittenFasterThanTheLogHolds) {
  constexpr int kRows = 20'000;
  constexpr int kDim = 64;
  Cluster cluster(1, EtcdFlags(etcd_, {"--replicas=1", "--shards=2", "--log-size=2MiB"}));
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t", kDim)));
  int pushes = 0;
  std::jthread trainer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested() || pushes == 0; ++pushes) {
      ASSERT_OK(table.Push({Range(0, kRows), Floats(size_t{kRows} * kDim, -1)}));
    }
  });
  Grow(cluster);
  EXPECT_THAT(CopiesOn(cluster, AwaitSettled(cluster, 2)), ElementsAre(1, 1));
  ASSERT_OK(Drain(cluster, 0));
  AwaitSettled(cluster, 2);
  cluster.Kill(0);
  trainer.request_stop();
  trainer.join();
  EXPECT_TRUE(Read(table, Range(0, kRows)) == Floats(size_t{kRows} * kDim, pushes));
}

TEST_F(Membership, ATableThatIsBeingImportedMovesToo) {
  Cluster cluster(1, EtcdFlags(etcd_, {"--replicas=1"}));
  const Bank bank = cluster.Connect();
  const std::shared_ptr<client::Session> session = client::Access::SessionOf(bank);
  const net::CallContext context = {absl::Seconds(60)};
  client::StagedTables drafts(session->cluster());
  ASSERT_OK_AND_ASSIGN(auto draft,
                       drafts.Add(CountingSpec("t"), client::Replaces::Nothing(), context));
  const Table hidden = client::Access::MakeTable(session, std::move(draft));
  ASSERT_OK(hidden.Assign({Range(0, 100), Floats(100, 1)}));
  Grow(cluster);
  ASSERT_OK(Drain(cluster, 0));
  AwaitSettled(cluster, 2);
  ASSERT_OK(hidden.Assign({Range(100, 100), Floats(100, 1)}));
  ASSERT_OK(drafts.Publish(context));
  EXPECT_THAT(Read(bank.OpenTable("t").value(), Range(0, 200)), Each(1));
}

TEST_F(Membership, TrainingGoesOnWhenEtcdGoesAwayInTheMiddleOfAMove) {
  // A handover does wait for etcd. With one server there is none before the first copy has come.
  Cluster cluster(1, EtcdFlags(etcd_));
  Counter counter(cluster);
  // It has read the plan, and its copies come only once etcd has gone.
  const int added = cluster.Add();
  cluster.Launch(added, {"ROWBANK_TEST_KILL_AT=replication.replacing:1:stop"});
  ASSERT_TRUE(cluster.process(added).WaitForOutput("stopping at the kill point"));
  etcd_.Kill();
  cluster.process(added).Signal(SIGCONT);
  absl::SleepFor(absl::Seconds(2));
  ASSERT_TRUE(counter.AwaitProgress());
  etcd_.Start();
  EXPECT_THAT(CopiesOn(cluster, AwaitSettled(cluster, 2)), ElementsAre(6, 6));
  ASSERT_TRUE(counter.AwaitProgress());
  cluster.Kill(0);
  counter.Finish();
  counter.Check(cluster.Connect(added));
}

// The planner finds a founder up as soon as it has a lease, which is before it has entered its run.
TEST_F(Membership, StatusMayBeAskedWhileTheFounderIsStarting) {
  const server::EtcdOptions options = {.endpoints = {etcd_.endpoints()}};
  server::Registry founder(server::Etcd::Open(options).value(), options.prefix);
  auto state = Parse<server::ClusterState>(
      "format: 1 version: 1 replicas: 1 members {id: 1} shards {identity: 1 in_sync: 1 wanted: 1}");
  state.mutable_members(0)->set_address(FreeAddress());
  ASSERT_OK(founder.Found(state));
  ASSERT_OK(founder.KeepAlive(1, absl::Minutes(1)));
  const Cluster cluster(1, EtcdFlags(etcd_, {"--shards=1"}));
  ASSERT_OK_AND_ASSIGN(const v1::ClusterStatus status, AskStatus(cluster, 0));
  EXPECT_THAT(status.servers(0).error(), HasSubstr(state.members(0).address()));
}

TEST_F(Membership, EitherEndOfAMoveMayDieAtAnyStage) {
  Cluster cluster(3, EtcdFlags(etcd_, {"--shards=3"}));
  AwaitSettled(cluster, 3);
  Counter counter(cluster, 1);
  for (const std::string point : {"sent", "replacing", "attached", "released"}) {
    ASSERT_EQ(cluster.Terminate(0), 0);
    cluster.Launch(0, {"ROWBANK_TEST_KILL_AT=replication." + point + ":1"});
    const auto has_died = [&] { return cluster.process(0).Wait(absl::Seconds(1)).has_value(); };
    for (int move = 0; move < 40 && !has_died(); ++move) {
      Drain(cluster, 0, /*cancel=*/move % 2 == 1, 1).IgnoreError();
    }
    ASSERT_THAT(cluster.process(0).err(), HasSubstr("dying at the kill point"));
    cluster.Start(0);
    ASSERT_OK(Drain(cluster, 0, /*cancel=*/true, 1));
    AwaitSettled(cluster, 3);
    ASSERT_TRUE(counter.AwaitProgress());
  }
  counter.Finish();
  counter.Check(cluster.Connect());
}

TEST_F(Membership, TheNumberOfCopiesCanBeChanged) {
  Cluster cluster(3, EtcdFlags(etcd_));
  Counter counter(cluster);
  AwaitSettled(cluster, 3);
  ASSERT_OK(Rebalance(cluster, 3));
  EXPECT_THAT(CopiesOn(cluster, AwaitSettled(cluster, 3)), ElementsAre(6, 6, 6));
  EXPECT_ERROR(Drain(cluster, 0), kFailedPrecondition, "3 copies", "add a server");
  EXPECT_ERROR(Rebalance(cluster, 8), kInvalidArgument, "from 1 to 7");
  ASSERT_OK(Rebalance(cluster, 1));
  EXPECT_THAT(CopiesOn(cluster, AwaitSettled(cluster, 3)), ElementsAre(2, 2, 2));
  counter.Finish();
  counter.Check(cluster.Connect());
}

TEST_F(Membership, ALoneServerBecomesTheFirstMemberWithItsTablesAndSnapshots) {
  Cluster cluster(1, {"--shards=6"});
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t")));
  ASSERT_OK(table.Assign({Range(0, 100), Floats(100, 1)}));
  ASSERT_OK(cluster.Connect().CreateSnapshot("ones"));
  ASSERT_OK(table.Push({Range(0, 100), Floats(100, -1)}));
  const uint64_t id = cluster.Connect().shard_map().cluster_id;
  cluster.Kill();

  cluster.SetFlags(EtcdFlags(etcd_));
  cluster.Start();
  // The client of the lone server goes on, and follows the shards.
  ASSERT_OK(table.Push({Range(0, 100), Floats(100, -1)}));
  Grow(cluster);
  AwaitSettled(cluster, 2);
  EXPECT_THAT(Read(table, Range(0, 100)), Each(3));
  cluster.Kill(0);
  const Bank bank = cluster.Connect(1);
  EXPECT_EQ(bank.shard_map().cluster_id, id);
  EXPECT_THAT(Read(bank.OpenTable("t").value(), Range(0, 100)), Each(3));
  ASSERT_OK_AND_ASSIGN(const std::vector<Table> restored, bank.RestoreSnapshot("ones"));
  EXPECT_THAT(Read(restored[0], Range(0, 100)), Each(1));
}

TEST_F(Membership, AWrongStartIsRefusedAndLosesNothing) {
  Cluster lone(1, {"--shards=6"});
  ASSERT_OK(lone.Connect().CreateTable(CountingSpec("own")));
  ASSERT_EQ(lone.Terminate(), 0);
  Cluster cluster(1, EtcdFlags(etcd_));
  ASSERT_OK(cluster.Connect().CreateTable(CountingSpec("t")));
  const Cluster other(1, EtcdFlags(etcd_, {"--etcd-prefix=/other"}));
  ASSERT_EQ(cluster.Terminate(), 0);

  ExpectRefusal(lone, 0, EtcdFlags(etcd_), "has tables of its own");
  ExpectRefusal(cluster, 0, {}, "--etcd");
  ExpectRefusal(cluster, 0, EtcdFlags(etcd_, {"--etcd-prefix=/none"}), "--etcd-prefix");
  ExpectRefusal(cluster, 0, EtcdFlags(etcd_, {"--etcd-prefix=/other"}), "--etcd-prefix");
  ExpectRefusal(cluster, 0, EtcdFlags(etcd_, {"--shards=5"}), "--shards");
  ExpectRefusal(cluster, 0, EtcdFlags(etcd_, {"--replicas=8"}), "from 1 to 7", 2);
  ExpectRefusal(cluster, 0, EtcdFlags(etcd_, {"--failover-after=1s"}), "from 2s", 2);
  ExpectRefusal(cluster, 0, EtcdFlags(etcd_, {"--peers", cluster.address()}), "--peers", 2);
  ExpectRefusal(cluster, 0, {"--etcd", "http://" + etcd_.endpoints()}, "not a URL", 2);
  ExpectRefusal(lone, 0, {"--replicas=2"}, "need --etcd", 2);

  lone.SetFlags({});
  lone.Start();
  EXPECT_OK(lone.Connect().OpenTable("own"));
  EXPECT_ERROR(Drain(lone, 0), kFailedPrecondition, "--etcd");
  cluster.SetFlags(EtcdFlags(etcd_));
  cluster.Start();
  EXPECT_OK(cluster.Connect().OpenTable("t"));
}

TEST_F(Membership, ACopyOfARunningServersDirectoryWaits) {
  Cluster cluster(1, EtcdFlags(etcd_));
  AwaitSettled(cluster, 1);
  ASSERT_EQ(cluster.Terminate(), 0);
  const int twin = cluster.Add();
  std::filesystem::copy(cluster.data(0), cluster.data(twin),
                        std::filesystem::copy_options::recursive);
  cluster.Start(0);
  cluster.Launch(twin);
  EXPECT_TRUE(cluster.process(twin).WaitForOutput("its data directory is a copy of this one's"));
  EXPECT_OK(cluster.Connect().CreateTable(CountingSpec("t")));
}

TEST(SecureMembership, ServersReplicateWithTlsAndTokensOnAnEtcdThatAsksForCertificates) {
  Authority authority;
  const Authority::Identity server = authority.Issue();
  const Authority::Identity of_etcd = authority.Issue("IP:127.0.0.1");
  const EtcdCluster etcd(1, {.ip = "127.0.0.1"},
                         {"--cert-file", of_etcd.cert, "--key-file", of_etcd.key,
                          "--client-cert-auth", "--trusted-ca-file", authority.ca()});
  const TempDir files;
  std::vector<std::string> flags = EtcdFlags(etcd, TlsFlags(server, authority.ca()));
  flags.insert(flags.end(), {"--tls-require-client-cert", "--tokens",
                             Replace(files / "tokens", TokenLines()), "--etcd-ca", authority.ca()});
  Cluster cluster(0, flags);
  cluster.Launch(cluster.Add());
  EXPECT_TRUE(cluster.process().WaitForOutput("waiting for etcd"));  // It shows no certificate.
  cluster.Kill();

  flags.insert(flags.end(), {"--etcd-cert", server.cert, "--etcd-key", server.key});
  cluster.SetFlags(flags);
  cluster.Start();
  const std::vector<std::string> environment = {
      "ROWBANK_TLS_CA=" + authority.ca(), "ROWBANK_TLS_CERT=" + server.cert,
      "ROWBANK_TLS_KEY=" + server.key, std::string("ROWBANK_TLS_SERVER_NAME=") + kServerName,
      "ROWBANK_TOKEN=" + TokenOf("admin")};
  const auto cli = [&](int asked, std::vector<std::string> words) {
    words.insert(words.begin(), ProgramPath("rowbank"));
    words.insert(words.end(), {"--server", cluster.address(asked)});
    Process process(words, environment);
    EXPECT_EQ(process.Wait(), 0) << process.err();
    return process.out();
  };
  cli(0, {"create", "kept", "--dim=2"});
  cluster.Start(cluster.Add());
  cli(1, {"cluster", "rebalance"});
  cluster.Kill(0);
  EXPECT_THAT(cli(1, {"tables"}), HasSubstr("kept"));
}

}  // namespace
}  // namespace rowbank::test
