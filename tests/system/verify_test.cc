// `rowbank verify` names every damage, and a server serves none of it as rows.
#include "server/node/verify.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "tests/support/cluster.h"
#include "tests/support/cluster_status.h"
#include "tests/support/damage.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;
using Words = std::vector<std::string>;

std::map<std::string, std::string> AllFilesIn(const std::string& directory) {
  std::map<std::string, std::string> files;
  for (const auto& file : fs::recursive_directory_iterator(directory)) {
    files[file.path()] = file.is_directory() ? "" : ReadFile(file.path());
  }
  return files;
}

// The problems that the command lists.
Words ProblemsOf(const std::string& server, const Words& arguments) {
  Words command = {ProgramPath("rowbank"), "verify", "--server", server};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Process verify(command);
  const bool intact = verify.Wait() == 0;
  EXPECT_EQ(verify.out().starts_with("No damage"), intact) << verify.out();
  if (intact) return {};
  EXPECT_EQ(verify.Wait(), 1);
  return absl::StrSplit(verify.out().empty() ? verify.err() : verify.out(), '\n',
                        absl::SkipEmpty());
}

// Two servers of two shards each, with rows in table files and in the synced log.
class Verify : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(table_.Push({ids_, ones_}));
    ScanAll(table_);
    for (int i = 0; i < 2; ++i) ASSERT_OK(table_.Push({ids_, ones_}));
  }

  Words Problems(const Words& arguments) const { return ProblemsOf(cluster_.address(), arguments); }
  std::string Shard(int index) const {
    return cluster_.data(index % 2) + "/shard-000" + std::to_string(index);
  }

  Cluster cluster_{2, {"--shards", "4", "--sync"}};
  Bank bank_ = cluster_.Connect();
  Table table_ = *bank_.CreateTable(CountingSpec("t", 4));
  const Ids ids_ = Range(0, 400);
  const Floats ones_ = Floats(1600, 1);
};

TEST_F(Verify, FindsNothingBesideTrainingCheckpointsAndSnapshots) {
  std::jthread trainer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ASSERT_OK(table_.Push({ids_, ones_}));
      ASSERT_OK(bank_.CreateSnapshot("s", {.replace = true}));
    }
  });
  for (int i = 0; i < 5; ++i) EXPECT_THAT(Problems({}), IsEmpty());
}

TEST_F(Verify, NamesEveryDamageThroughTheServersAndInTheirStoppedDirectories) {
  const std::string flipped = Largest(Shard(0) + "/db");
  const std::string removed = Largest(Shard(1) + "/db");
  Flip(flipped, 100);
  fs::remove(removed);
  Flip(Shard(2) + "/redo", 5000);
  Flip(Largest(Shard(3) + "/db", "MANIFEST"), 10);
  Flip(cluster_.data(1) + "/rowbank.json", 60);
  const auto damage = UnorderedElementsAre(
      HasSubstr(flipped + " is damaged"), HasSubstr(removed + " is missing"),
      HasSubstr(Shard(2) + "/redo is damaged"), HasSubstr(Shard(3) + "/db is missing or damaged"),
      HasSubstr(cluster_.data(1) + "/rowbank.json is damaged"));
  EXPECT_THAT(Problems({}), damage);

  EXPECT_THAT(Problems({cluster_.data(0)}), UnorderedElementsAre(HasSubstr("a server is using")));
  Words problems;
  for (const int server : {0, 1}) {
    cluster_.Kill(server);
    const auto before = AllFilesIn(cluster_.data(server));
    for (const std::string& problem : Problems({cluster_.data(server)}))
      problems.push_back(problem);
    EXPECT_TRUE(AllFilesIn(cluster_.data(server)) == before) << "it has changed something";
    EXPECT_EQ(Process(cluster_.Command(server)).Wait(), 1);
  }
  EXPECT_THAT(problems, damage);
}

TEST_F(Verify, ShowsDamageAsATroubleOfItsServerUntilACheckFindsNone) {
  const std::string flipped = Largest(Shard(0) + "/db");
  Flip(flipped, 100);
  EXPECT_FALSE(HasTrouble(cluster_, 0, "damage"));
  EXPECT_THAT(Problems({}), UnorderedElementsAre(HasSubstr(flipped)));
  EXPECT_TRUE(HasTrouble(cluster_, 0, "damage"));
  EXPECT_FALSE(HasTrouble(cluster_, 1, "damage"));
  Flip(flipped, 100);
  EXPECT_THAT(Problems({}), IsEmpty());
  EXPECT_FALSE(HasTrouble(cluster_, 0, "damage"));
}

TEST_F(Verify, IsNotNeededForDamageThatAWriteMeetsToShowAsATrouble) {
  // These take many blocks, so that a start does not read the damaged one.
  const Ids ids = Range(0, 40'000);
  const Floats ones(4 * ids.size(), 1);
  ASSERT_OK(table_.Push({ids, ones}));
  ASSERT_EQ(cluster_.Terminate(0), 0);
  const std::string flipped = Largest(Shard(0) + "/db");
  Flip(flipped, fs::file_size(flipped) / 2);
  cluster_.Start(0);
  EXPECT_FALSE(HasTrouble(cluster_, 0, "damage"));
  EXPECT_ERROR(table_.Push({ids, ones}), kDataLoss, flipped);
  EXPECT_TRUE(HasTrouble(cluster_, 0, "damage"));
  EXPECT_FALSE(HasTrouble(cluster_, 1, "damage"));
}

TEST_F(Verify, NamesAServerThatIsDownAMissingShardAndAMissingVolume) {
  cluster_.Kill(1);
  EXPECT_THAT(Problems({"--timeout", "1"}),
              UnorderedElementsAre(AllOf(HasSubstr(cluster_.address(1)), HasSubstr("verify DIR"))));
  fs::remove_all(Shard(1));
  fs::remove(Shard(3) + "/redo");
  EXPECT_THAT(Problems({cluster_.data(1)}),
              UnorderedElementsAre(HasSubstr(Shard(1) + " is missing"),
                                   HasSubstr(Shard(3) + "/redo is missing")));
  fs::remove_all(cluster_.data(1));
  EXPECT_THAT(Problems({cluster_.data(1)}), UnorderedElementsAre(HasSubstr("not a directory")));
  fs::create_directory(cluster_.data(1));
  EXPECT_THAT(Problems({cluster_.data(1)}), UnorderedElementsAre(HasSubstr("neither")));
}

TEST_F(Verify, TakesATornTailForNoDamageButNamesAnOlderCopyOfAShard) {
  cluster_.Kill(0);
  std::ofstream(Shard(0) + "/redo", std::ios::app) << "half a record";
  EXPECT_THAT(Problems({cluster_.data(0)}), IsEmpty());
  fs::copy(Shard(2), cluster_.data(0) + "-old", fs::copy_options::recursive);
  cluster_.Start(0);
  for (const char* name : {"u", "v"}) ASSERT_OK(bank_.CreateTable(CountingSpec(name)));
  cluster_.Kill(0);
  fs::remove_all(Shard(2));
  fs::rename(cluster_.data(0) + "-old", Shard(2));
  EXPECT_THAT(Problems({cluster_.data(0)}),
              UnorderedElementsAre(HasSubstr(Shard(2) + " is an older copy")));
}

TEST_F(Verify, NamesDamageInASnapshotAndInABackup) {
  const TempDir backup;
  ASSERT_OK(bank_.CreateSnapshot("s"));
  ASSERT_OK(bank_.Backup(backup.path(), {.snapshot = "s"}));
  EXPECT_THAT(Problems({backup.path()}), IsEmpty());
  const std::string file = Largest(backup.path(), "");
  Flip(file, fs::file_size(file) / 2);
  EXPECT_THAT(Problems({backup.path()}),
              UnorderedElementsAre(HasSubstr(fs::path(file).filename())));

  const std::string link = Largest(fs::directory_iterator(Shard(0) + "/snapshots")->path());
  fs::remove(link);
  fs::remove_all(Shard(2) + "/snapshots");
  const auto damage =
      UnorderedElementsAre(HasSubstr(link + " is missing"), HasSubstr(Shard(2) + "/snapshots/"));
  EXPECT_THAT(Problems({}), damage);
  cluster_.Kill(0);
  EXPECT_THAT(Problems({cluster_.data(0)}), damage);
}

// RocksDB by itself would open the checkpoint before the snapshot's, whose rows are two pushes old.
TEST_F(Verify, NamesASnapshotWhoseManifestHasLostItsEnd) {
  ASSERT_OK(bank_.CreateSnapshot("s"));
  const std::string snapshot = fs::directory_iterator(Shard(0) + "/snapshots")->path();
  const std::string manifest = Largest(snapshot, "MANIFEST");
  fs::resize_file(manifest, fs::file_size(manifest) - 1);
  EXPECT_THAT(Problems({}), UnorderedElementsAre(HasSubstr(snapshot + " is damaged")));
  EXPECT_ERROR(bank_.RestoreSnapshot("s"), kDataLoss, "snapshot 's'", snapshot);
  const TempDir backup;
  EXPECT_ERROR(bank_.Backup(backup.path(), {.snapshot = "s"}), kDataLoss, snapshot);
}

TEST_F(Verify, MissesNoFlippedBitInATableFileOrInRocksDbsManifest) {
  ASSERT_EQ(cluster_.Terminate(0), 0);
  fs::remove_all(Shard(2));
  const auto problem_count = [&] {
    return server::VerifyDataDirectory(cluster_.data(0), nullptr, [](int, int) { return true; })
        .problems.size();
  };
  ASSERT_EQ(problem_count(), 1);
  for (const std::string part : {".sst", "MANIFEST"}) {
    const std::string path = Largest(Shard(0) + "/db", part);
    // A table file ends with a footer that has padding and no checksum.
    const size_t size = fs::file_size(path) - (part == ".sst" ? 53 : 0);
    for (size_t offset = 0; offset < size; offset += 1 + size / 200) {
      Flip(path, offset, static_cast<int>(offset % 8));
      EXPECT_GT(problem_count(), 1) << path << " at " << offset << " of " << size;
      Flip(path, offset, static_cast<int>(offset % 8));
    }
  }
}

// One shard with a snapshot, and a second server that has yet to start.
class VerifyReplicas : public testing::Test {
 protected:
  void SetUp() override {
    const Bank bank = cluster_.Connect();
    ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(CountingSpec("t", 4)));
    ASSERT_OK(table.Push({Range(0, 400), Floats(1600, 1)}));
    ASSERT_OK(bank.CreateSnapshot("s"));
  }

  Words Problems(const Words& arguments) const {
    return ProblemsOf(cluster_.address(second_), arguments);
  }

  EtcdCluster etcd_;
  Cluster cluster_{1, EtcdFlags(etcd_, {"--shards=1"})};
  const int second_ = cluster_.Add();
  const std::string copy_ = cluster_.data(second_) + "/shard-0000";
};

TEST_F(VerifyReplicas, ExpectsNoSnapshotOfACopyThatIsStillBeingMade) {
  // The primary stops once it has sent the database, and before the snapshot is in place.
  cluster_.Kill(0);
  cluster_.Launch(0, {"ROWBANK_TEST_KILL_AT=replication.sent:2:stop"});
  cluster_.Start(second_);
  ASSERT_TRUE(cluster_.process(0).WaitForOutput("stopping at the kill point"));
  ASSERT_FALSE(fs::exists(copy_ + "/snapshots"));
  EXPECT_THAT(Problems({"--timeout", "1"}), UnorderedElementsAre(HasSubstr("verify DIR")));
  cluster_.Kill(second_);
  EXPECT_THAT(Problems({cluster_.data(second_)}), IsEmpty());

  const std::string flipped = Largest(copy_ + "/db");
  Flip(flipped, 100);
  EXPECT_THAT(Problems({cluster_.data(second_)}),
              UnorderedElementsAre(HasSubstr(flipped + " is damaged")));
}

TEST_F(VerifyReplicas, NamesASnapshotThatACopyInSyncHasLost) {
  cluster_.Start(second_);
  AwaitSettled(cluster_, 2);
  AwaitSettled(cluster_, 2, second_);
  fs::remove_all(copy_ + "/snapshots");
  const auto damage = UnorderedElementsAre(HasSubstr(copy_ + "/snapshots/"));
  EXPECT_THAT(Problems({}), damage);
  ASSERT_EQ(cluster_.Terminate(second_), 0);
  EXPECT_THAT(Problems({cluster_.data(second_)}), damage);
}

TEST_F(VerifyReplicas, FindsNothingWhileACopyIsMadeAndDeleted) {
  cluster_.Start(second_);
  AwaitSettled(cluster_, 2);
  std::atomic<bool> moved = false;
  const std::jthread mover([&] {
    for (int round = 0; round < 6; ++round) {
      EXPECT_OK(Rebalance(cluster_, /*replicas=*/1 + round % 2));
      AwaitSettled(cluster_, 2);
    }
    moved = true;
  });
  while (!moved) ASSERT_THAT(Problems({}), IsEmpty());
}

}  // namespace
}  // namespace rowbank::test
