// When a store may discard its old files in place of compacting them.
#include "storage/file_discarder.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "rocksdb/env.h"
#include "storage/prefetch.h"
#include "storage/store_state.h"
#include "tests/storage/store_rig.h"
#include "tests/support/eventually.h"
#include "tests/support/status.h"

namespace rowbank::storage {
namespace {

TEST(Store, DiscardsOldFilesWhileItFitsItsCacheAndLosesNothingByIt) {
  Rig rig(/*cache_bytes=*/8 << 20, /*log_bytes=*/8 << 20);
  History history(4);
  std::mt19937 random(5);
  const absl::Notification never;
  ASSERT_OK(rig.Put(0, 200, "never written again", /*table=*/2));
  int discarded = 0;
  for (int run = 0; run < 12; ++run) {
    ASSERT_TRUE(Preload(rig.store(), never));
    // The power goes at any point of a checkpoint or of a discard.
    rig.fs().FailAfter(100 + static_cast<int>(random() % 200), /*persistently=*/true);
    for (bool alive = true; alive;) {
      for (int i = 0; alive && i < 12; ++i) alive = history.WriteNext(rig.store(), true).ok();
      const std::vector<Database::File> before = rig.store().state().database->Files();
      alive = alive && rig.discarder().CheckpointAndDiscard().ok();
      // A compaction would have left a new file at the front.
      const std::string oldest = rig.store().state().database->Files().front().name;
      discarded +=
          std::ranges::count(before.begin() + 1, before.end(), oldest, &Database::File::name) > 0;
    }
    const size_t acknowledged = history.acknowledged();
    rig.Crash();
    rig.fs().LoseUnsynced(random, run % 2 == 0 ? 1 : 0.01);
    ASSERT_OK(rig.Reopen());
    ASSERT_GE(history.RewindTo(*rig.Read(History::kIds)), acknowledged);
    ASSERT_EQ(rig.Read(200, 2)->size(), 200);
  }
  EXPECT_EQ(discarded > 10, Database::CanDiscard()) << discarded;
}

TEST(Store, DiscardsNoFileThatAWaitingCompactionMayPick) {
  Rig rig;
  rocksdb::Env& env = *rig.environment().env();
  static std::atomic<bool> held;
  held = true;
  for (int i = 0; i < env.GetBackgroundThreads(); ++i) {
    env.Schedule([](void*) { test::Eventually([] { return !held; }, kBackgroundTimeout); },
                 nullptr);
  }
  for (int i = 0; i < 20; ++i) {
    ASSERT_OK(rig.Put(0, 100, std::to_string(i)));
    ASSERT_OK(rig.store().checkpointer().Checkpoint());
  }
  // The compaction starts while the manifest is being told of the discard, if that goes ahead.
  rig.fs().OnSync([](const std::string&) {
    if (held.exchange(false)) absl::SleepFor(absl::Milliseconds(200));
  });
  Database& database = *rig.store().state().database;
  database.DiscardOldest(database.Files().front());
  held = false;
  ASSERT_TRUE(test::Eventually([&] { return !database.IsCompacting(); }, kBackgroundTimeout));
  EXPECT_LT(database.Files().size(), 19);
  ASSERT_OK(rig.Put(0, 1, "after"));
  EXPECT_OK(rig.store().checkpointer().Checkpoint());
}

TEST(Store, DiscardsNoFileOnceAValueHasBeenEvicted) {
  Rig rig;
  ASSERT_TRUE(Preload(rig.store(), absl::Notification()));
  for (int first = 0; first < 4000; first += 100) {
    ASSERT_OK(rig.Put(first, 100, std::string(400, 'a')));
    ASSERT_OK(rig.discarder().CheckpointAndDiscard());
  }
  ASSERT_OK(rig.Reopen());
  ASSERT_TRUE(Preload(rig.store(), absl::Notification()));
  ASSERT_OK(rig.Put(0, 1, "b"));
  ASSERT_OK(rig.discarder().CheckpointAndDiscard());
  EXPECT_EQ(rig.Read(4000)->size(), 4000);
}

}  // namespace
}  // namespace rowbank::storage
