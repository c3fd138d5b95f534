// What a store holds after crashes, failed writes and damage to its files.
#include "storage/store.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <thread>

#include "storage/maintenance.h"
#include "tests/storage/store_rig.h"
#include "tests/support/status.h"

namespace rowbank::storage {
namespace {

TEST(Store, LosesNothingWhenItsProcessDies) {
  Rig rig;
  History history(1);
  for (int run = 0; run < 12; ++run) {
    for (int i = 0; i < 3 * run; ++i) ASSERT_OK(history.WriteNext(rig.store(), /*sync=*/false));
    const size_t acknowledged = history.acknowledged();
    // Replay has to checkpoint on its way when the cache has become smaller.
    rig.options().cache_bytes = run % 2 == 0 ? 128 << 10 : 2 << 20;
    ASSERT_OK(rig.Reopen());
    ASSERT_EQ(history.RewindTo(*rig.Read(History::kIds)), acknowledged);
  }
}

TEST(Store, ComesBackAsAPrefixAfterPowerLossAndWithSyncAsAllOfIt) {
  for (const bool sync : {false, true}) {
    Rig rig;
    History history(2);
    std::mt19937 random(3);
    size_t lost = 0;
    for (int run = 0; run < 25; ++run) {
      // The power goes in the middle of whatever is being written, a checkpoint too.
      rig.fs().FailAfter(static_cast<int>(random() % 40), /*persistently=*/true);
      while (history.WriteNext(rig.store(), sync).ok()) {
      }
      const size_t acknowledged = history.acknowledged();
      rig.Crash();
      rig.fs().LoseUnsynced(random, run % 2 == 0 ? 1 : 0.01);
      ASSERT_OK(rig.Reopen());
      ASSERT_OK_AND_ASSIGN(const Contents contents, rig.Read(History::kIds));
      lost += acknowledged - std::min(acknowledged, history.RewindTo(contents));
    }
    EXPECT_EQ(lost == 0, sync) << lost << " batches lost";
  }
}

TEST(Store, IsNeverCorruptedByOneFailedWriteOrSync) {
  for (int n = 0;; ++n) {
    SCOPED_TRACE(n);
    Rig rig;
    History history(4);
    rig.fs().FailAfter(n, /*persistently=*/false);
    for (int i = 0; i < 12; ++i) history.WriteNext(rig.store(), i % 4 == 0).IgnoreError();
    const size_t acknowledged = history.acknowledged();
    if (!rig.fs().HasFailed()) {
      EXPECT_GT(n, 20);
      return;
    }
    ASSERT_OK(rig.Reopen());
    ASSERT_GE(history.RewindTo(*rig.Read(History::kIds)), acknowledged);
  }
}

TEST(Store, NeverShowsAnOldRowWhileMissesRaceWritesAndEvictions) {
  Rig rig(/*cache_bytes=*/256 << 10, /*log_bytes=*/8 << 20);
  const Maintenance maintenance(rig.environment(), {&rig.store()});
  constexpr int kIds = 2000;
  constexpr int kBlock = 100;
  std::atomic<int> finished_rounds = 0;
  std::thread writer([&] {
    for (int round = 1; round <= 15; ++round) {
      for (int id = 0; id < kIds; id += kBlock) {
        EXPECT_OK(rig.Put(id, kBlock, std::string(300, static_cast<char>(round))));
      }
      finished_rounds = round;
    }
  });
  for (int floor = 0; floor < 15 && !HasFailure();) {
    floor = finished_rounds;
    Contents contents = rig.Read(kIds).value();
    for (int id = 0; id < kIds && floor > 0; ++id) {
      EXPECT_GE(contents[id][0], floor) << id;
      EXPECT_EQ(contents[id], contents[id / kBlock * kBlock]) << "half a batch";
    }
  }
  writer.join();
}

TEST(Store, ReplaysNothingAfterAClose) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 100, std::string(1000, 'x')));
  ASSERT_OK(rig.store().Close());
  EXPECT_EQ(std::filesystem::file_size(rig.options().directory + "/redo"), 4096);
  ASSERT_OK(rig.Reopen());
  EXPECT_EQ(rig.store().status().log_bytes, 0);
  EXPECT_EQ(rig.Read(100)->size(), 100);
}

TEST(Store, NamesADatabaseThatHasLostItsLastCheckpoint) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 1, "first"));
  ASSERT_OK(rig.store().checkpointer().Checkpoint());
  ASSERT_OK(rig.Put(0, 1, "later"));
  rig.Crash();
  const std::string database = rig.options().directory + "/db";
  std::filesystem::copy(database, database + "-old");
  ASSERT_OK(rig.Reopen());
  ASSERT_OK(rig.store().checkpointer().Checkpoint());
  ASSERT_OK(rig.Put(0, 1, "over the last record"));
  rig.Crash();
  std::filesystem::remove_all(database);
  std::filesystem::rename(database + "-old", database);
  EXPECT_ERROR(rig.Reopen(), kDataLoss, "lost a checkpoint");
}

TEST(Store, NamesAFlippedBitInATableFileAndNeverServesIt) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 200, std::string(1000, 'x')));
  ASSERT_OK(rig.store().Close());
  rig.Crash();
  const std::filesystem::path file = rig.TableFiles().back();
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(100'000) << 'y';
  ASSERT_OK(rig.Reopen());
  EXPECT_ERROR(rig.Read(200), kDataLoss, file.filename());
}

TEST(Store, NamesAMissingFileAndAnotherShardsFiles) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 1, "x"));
  ASSERT_OK(rig.store().Close());
  ++rig.options().identity;
  EXPECT_ERROR(rig.Reopen(), kDataLoss, "another shard");
  --rig.options().identity;
  const std::filesystem::path file = rig.TableFiles().back();
  std::filesystem::remove(file);
  EXPECT_ERROR(rig.Reopen(), kDataLoss, file.stem());
  std::filesystem::remove_all(rig.options().directory + "/db");
  EXPECT_ERROR(rig.Reopen(), kDataLoss, "missing");
}

}  // namespace
}  // namespace rowbank::storage
