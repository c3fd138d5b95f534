#include "server/catalog/snapshot_files.h"

#include <array>
#include <filesystem>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "tests/storage/store_rig.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

TEST(SnapshotFiles, AreWholeForEachOfSeveralThreadsThatTrimThemAtOnce) {
  storage::Rig rig;
  storage::Store& store = rig.store();
  ASSERT_OK(rig.Put(0, 1, "kept", /*table=*/1));
  ASSERT_OK(rig.Put(0, 100, std::string(1000, 'x'), /*table=*/2));
  for (uint64_t id = 1; id <= 10; ++id) {
    ASSERT_OK(store.checkpointer().Cut(SnapshotPath(store, id)));
    ASSERT_OK(store.checkpointer().FinishCut(SnapshotPath(store, id)));
    v1::SnapshotEntry entry;
    entry.mutable_info()->set_id(id);
    const auto trim_and_open = [&] {
      EXPECT_THAT(ListWholeSnapshots(store).value(), testing::Contains(id));
      ASSERT_OK(TrimSnapshot(store, id, std::array{1U}));
      ASSERT_OK_AND_ASSIGN(const auto snapshot, ShardSnapshot::Open(store, entry));
      EXPECT_LT(snapshot->database().LiveBytes(), 20'000);
    };
    const std::array threads = {std::jthread(trim_and_open), std::jthread(trim_and_open),
                                std::jthread(trim_and_open)};
  }
}

TEST(SnapshotFiles, OfACutThatWasNamedButNotSyncedAreRemoved) {
  storage::Rig rig;
  for (const uint64_t id : {1, 2}) {
    ASSERT_OK(rig.store().checkpointer().Cut(SnapshotPath(rig.store(), id)));
    ASSERT_OK(rig.store().checkpointer().FinishCut(SnapshotPath(rig.store(), id)));
  }
  std::filesystem::remove(SnapshotPath(rig.store(), 1) + "/CURRENT");
  ASSERT_OK(RemovePartialSnapshots(rig.store()));
  EXPECT_THAT(ListSnapshotFiles(rig.store()).value(), testing::ElementsAre(2));
}

// The disk stops at each step in turn, and some of what was not synced is lost.
TEST(SnapshotFiles, AreWholeOrAbsentAfterAPowerLossInATrimOrARemoval) {
  std::mt19937 random(1);
  bool finished = false;
  for (int steps = 0; !finished; ++steps) {
    SCOPED_TRACE(steps);
    storage::Rig rig;
    ASSERT_OK(rig.Put(0, 1, "kept", /*table=*/1));
    ASSERT_OK(rig.Put(0, 100, std::string(1000, 'x'), /*table=*/2));
    const std::string path = SnapshotPath(rig.store(), 1);
    ASSERT_OK(rig.store().checkpointer().Cut(path));
    ASSERT_OK(rig.store().checkpointer().FinishCut(path));
    rig.fs().FailAfter(steps, /*persistently=*/true);
    finished = TrimSnapshot(rig.store(), 1, std::array{1U}).ok() &&
               RemoveSnapshotFiles(rig.store(), 1).ok() && !rig.fs().HasFailed();
    rig.fs().CutPower();
    rig.Crash();
    rig.fs().LoseUnsynced(random, 0.5);

    ASSERT_OK(rig.Reopen());
    ASSERT_OK(RemovePartialSnapshots(rig.store()));
    ASSERT_OK_AND_ASSIGN(const std::vector<uint64_t> whole, ListWholeSnapshots(rig.store()));
    EXPECT_EQ(ListSnapshotFiles(rig.store()).value(), whole);
    if (whole.empty()) continue;
    EXPECT_FALSE(finished);
    EXPECT_OK(storage::Database::OpenLinked(rig.environment(), path, rig.store().identity()));
  }
}

}  // namespace
}  // namespace rowbank::server
