// A replica that is in sync has every snapshot whole, whatever interrupted the making of either.
#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "proto/rpcs.h"
#include "rocksdb/file_system.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/catalog/snapshot_files.h"
#include "storage/database.h"
#include "tests/support/cluster_status.h"
#include "tests/support/damage.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

// One shard, with a table so small beside the other that a snapshot of it alone is trimmed.
class ReplicatedSnapshots : public testing::Test {
 protected:
  static constexpr int kPrimary = 0;

  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(const Table large, bank_.CreateTable(CountingSpec("large", 64)));
    ASSERT_OK(large.Push({Range(0, 4000), Floats(size_t{4000} * 64, -1)}));
    ASSERT_OK(AddOne());
  }

  absl::Status AddOne() const { return small_.Push({ids_, Floats(ids_.size() * 4, -1)}).status(); }
  std::string ShardOn(int server) const { return cluster_.data(server) + "/shard-0000"; }
  ptrdiff_t DirectoriesOn(int server) const {
    return std::distance(std::filesystem::directory_iterator(ShardOn(server) + "/snapshots"), {});
  }

  // Stops the follower, and waits until the primary has gone on without it.
  void LeaveFollowerBehind() {
    ASSERT_EQ(cluster_.Terminate(follower_), 0);
    ASSERT_OK(AddOne());
    AwaitStatus(cluster_, kPrimary, [&](const v1::ClusterStatus& status) {
      return CopiesOn(cluster_, status)[follower_] == 0;
    });
  }

  // Makes a call as the coordinator would.
  template <typename Reply, typename Request>
  absl::Status Call(const char* method, const std::string& text) const {
    auto request = Parse<Request>(text);
    request.set_cluster_id(bank_.shard_map().cluster_id);
    request.add_shards(0);
    return PlainClient(cluster_.address()).Call<Reply>(method, request).status();
  }
  absl::Status Cut(uint64_t id) const {
    for (const char* gate : {"GATE_BEGIN", "GATE_CLOSED"}) {
      const std::string survey = absl::StrFormat("snapshot_id: %d gate: %s", id, gate);
      RB_RETURN_IF_ERROR((Call<v1::SurveyResponse, v1::SurveyRequest>(wire::kSurvey, survey)));
    }
    return Call<v1::CutResponse, v1::CutRequest>(wire::kCut,
                                                 absl::StrFormat("snapshot {id: %d}", id));
  }
  absl::Status TrimToSmallTable(uint64_t id) const {
    return Call<v1::CountSnapshotResponse, v1::CutRequest>(
        wire::kKeepCut, absl::StrFormat("snapshot {id: %d} trim: true generations: 1", id));
  }

  EtcdCluster etcd_;
  Cluster cluster_{1, EtcdFlags(etcd_, {"--shards=1"})};
  const int follower_ = cluster_.Add();
  const Bank bank_ = cluster_.Connect();
  const Table small_ = *bank_.CreateTable(CountingSpec("small", 4));
  const Ids ids_ = Range(0, 400);
};

TEST_F(ReplicatedSnapshots, AreWholeOnAFollowerThatDiedWhileItTrimmedThem) {
  constexpr int kFiles = 5;  // Each snapshot has at least so many before it is trimmed.
  for (int deleted = 1; deleted <= kFiles; ++deleted) {
    SCOPED_TRACE(deleted);
    cluster_.Launch(follower_,
                    {absl::StrFormat("ROWBANK_TEST_KILL_AT=snapshot.removing:%d", deleted)});
    AwaitSettled(cluster_, 2);
    ASSERT_OK(bank_.CreateSnapshot(std::to_string(deleted), {.tables = {"small"}}));
    ASSERT_EQ(cluster_.process(follower_).Wait(), 128 + SIGKILL);
    cluster_.Start(follower_);
    AwaitSettled(cluster_, 2);
    ExpectNoDamage(cluster_);
    EXPECT_EQ(DirectoriesOn(follower_), deleted);
    LeaveFollowerBehind();
  }

  cluster_.Start(follower_);
  AwaitSettled(cluster_, 2);
  ASSERT_EQ(cluster_.Terminate(kPrimary), 0);
  for (int pushes = 1; pushes <= kFiles; ++pushes) {
    ASSERT_OK_AND_ASSIGN(
        const std::vector<Table> restored,
        cluster_.Connect(follower_).RestoreSnapshot(std::to_string(pushes), {.undoable = false}));
    EXPECT_THAT(Read(restored[0], ids_), testing::Each(pushes));
  }
}

TEST_F(ReplicatedSnapshots, LeaveNothingOnAFollowerThatDiedWhileItDeletedThem) {
  cluster_.Launch(follower_, {"ROWBANK_TEST_KILL_AT=snapshot.removing:1"});
  AwaitSettled(cluster_, 2);
  ASSERT_OK(bank_.CreateSnapshot("s"));
  ASSERT_OK(bank_.DeleteSnapshot("s"));
  ASSERT_EQ(cluster_.process(follower_).Wait(), 128 + SIGKILL);
  cluster_.Start(follower_);
  AwaitSettled(cluster_, 2);
  EXPECT_EQ(DirectoriesOn(follower_), 0);
}

TEST_F(ReplicatedSnapshots, ArriveWholeIfTheyAreTrimmedWhileTheyAreSent) {
  // After a snapshot the coordinator no longer looks for directories that its catalog lacks.
  ASSERT_OK(bank_.CreateSnapshot("s"));
  cluster_.Start(follower_);
  const TempDir scratch;
  storage::Environment environment(scratch.path(), 1 << 20, rocksdb::FileSystem::Default(), false);
  for (int id = 1; id <= 5; ++id) {
    SCOPED_TRACE(id);
    AwaitSettled(cluster_, 2);
    LeaveFollowerBehind();
    ASSERT_TRUE(Eventually([&] { return Cut(id).ok(); }));  // A closed gate soon opens by itself.
    cluster_.Launch(follower_,
                    {absl::StrFormat("ROWBANK_TEST_KILL_AT=replication.received:%d:stop", id)});
    ASSERT_TRUE(cluster_.process(follower_).WaitForOutput("stopping at the kill point"));
    cluster_.process(follower_).AwaitStop();
    const absl::Status trimmed = TrimToSmallTable(id);
    cluster_.process(follower_).Signal(SIGCONT);
    ASSERT_OK(trimmed);
    AwaitSettled(cluster_, 2);
    EXPECT_OK(storage::Database::OpenLinked(environment,
                                            server::SnapshotPath(ShardOn(follower_), id),
                                            SavedState(cluster_, kPrimary).shards(0).identity()));
  }
  EXPECT_THAT(cluster_.process(kPrimary).err(), testing::Not(testing::HasSubstr("damaged")));
}

// An image of a volume from the making of a replica has the catalog, but not yet the snapshots.
class SnapshotsMissingFromAVolume : public ReplicatedSnapshots {
 protected:
  void SetUp() override {
    ReplicatedSnapshots::SetUp();
    ASSERT_OK(bank_.CreateSnapshot("s"));
    cluster_.Start(follower_);
    AwaitSettled(cluster_, 2);
  }

  void LoseSnapshots(int server) const {
    std::filesystem::remove_all(ShardOn(server) + "/snapshots");
  }
  void ExpectBothToHaveIt() {
    const auto has_it = [&](int server) {
      return std::filesystem::exists(ShardOn(server) + "/snapshots") && DirectoriesOn(server) == 1;
    };
    ASSERT_TRUE(Eventually([&] { return has_it(kPrimary) && has_it(follower_); }));
    AwaitSettled(cluster_, 2);
    ExpectNoDamage(cluster_);
    ASSERT_OK_AND_ASSIGN(const Table kept, cluster_.Connect().OpenSnapshotTable("s", "small"));
    EXPECT_THAT(Read(kept, ids_), testing::Each(1));
  }
};

TEST_F(SnapshotsMissingFromAVolume, ReturnToAFollowerThatRestartsAlone) {
  cluster_.Kill(follower_);
  LoseSnapshots(follower_);
  cluster_.Start(follower_);
  ExpectBothToHaveIt();
}

TEST_F(SnapshotsMissingFromAVolume, ReturnToAFollowerThatRestartsWithItsPrimary) {
  cluster_.KillAll();
  LoseSnapshots(follower_);
  for (const int server : {kPrimary, follower_}) cluster_.Start(server);
  ExpectBothToHaveIt();
}

TEST_F(SnapshotsMissingFromAVolume, ReturnToAPrimary) {
  cluster_.KillAll();
  LoseSnapshots(kPrimary);
  for (const int server : {kPrimary, follower_}) cluster_.Start(server);
  ExpectBothToHaveIt();
}

TEST_F(SnapshotsMissingFromAVolume, ReturnToAPrimaryFromAReplicaThatCatchesUp) {
  LeaveFollowerBehind();
  LoseSnapshots(kPrimary);
  cluster_.Start(follower_);
  ExpectBothToHaveIt();
}

TEST_F(SnapshotsMissingFromAVolume, KeepNoReplicaOutOfSyncIfAllLackThem) {
  cluster_.KillAll();
  for (const int server : {kPrimary, follower_}) LoseSnapshots(server);
  for (const int server : {kPrimary, follower_}) cluster_.Start(server);
  ASSERT_OK(AddOne());
  AwaitSettled(cluster_, 2);
  cluster_.Kill(follower_);
  cluster_.Start(follower_);
  // It is ready once the primary has confirmed its replica.
  ASSERT_TRUE(Eventually([&] { return IsReady(cluster_, follower_); }));
  ASSERT_OK(AddOne());
  EXPECT_THAT(CopiesOn(cluster_, AwaitSettled(cluster_, 2)), testing::ElementsAre(1, 1));
}

// Otherwise a move of the shard could delete the last replica on which the snapshot is sound.
TEST_F(ReplicatedSnapshots, AreNotSentOnWithoutTheirManifest) {
  ASSERT_OK_AND_ASSIGN(const SnapshotInfo snapshot, bank_.CreateSnapshot("s"));
  std::filesystem::remove(
      Largest(server::SnapshotPath(ShardOn(kPrimary), snapshot.id), "MANIFEST"));
  cluster_.Start(follower_);
  const v1::ClusterStatus status = AwaitStatus(cluster_, kPrimary, [&](const auto& now) {
    return now.shards(0).problem().find("damaged") != std::string::npos ||
           CopiesOn(cluster_, now)[follower_] > 0;
  });
  EXPECT_THAT(status.shards(0).problem(),
              testing::HasSubstr(absl::StrFormat("snapshot %016x is damaged", snapshot.id)));
  EXPECT_EQ(CopiesOn(cluster_, status)[follower_], 0);

  ASSERT_OK(bank_.DeleteSnapshot("s"));
  AwaitSettled(cluster_, 2);
  ExpectNoDamage(cluster_);
}

}  // namespace
}  // namespace rowbank::test
