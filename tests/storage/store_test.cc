#include "storage/store.h"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <thread>

#include "absl/time/clock.h"
#include "rocksdb/cache.h"
#include "rocksdb/env.h"
#include "storage/file_discarder.h"
#include "storage/maintenance.h"
#include "storage/prefetch.h"
#include "storage/store_state.h"
#include "tests/storage/row_key.h"
#include "tests/support/eventually.h"
#include "tests/support/fault_fs.h"
#include "tests/support/process.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"

namespace rowbank::storage {
namespace {

using testing::ElementsAre;
using testing::Pair;

using Contents = std::map<int64_t, std::string>;

constexpr absl::Duration kBackgroundTimeout = absl::Seconds(30);

// A store on a disk of its own that can be made to fail.
class Rig {
 public:
  explicit Rig(size_t cache_bytes = 512 << 10, uint64_t log_bytes = 256 << 10)
      : options_{directory_ / "shard", 42, cache_bytes, log_bytes} {
    EXPECT_OK(Store::Create(environment_, options_));
    EXPECT_OK(Reopen());
  }

  test::FaultFs& fs() { return *fs_; }
  Environment& environment() { return environment_; }
  StoreOptions& options() { return options_; }
  Store& store() { return *store_; }
  FileDiscarder& discarder() { return *discarder_; }

  void Crash() { store_ = nullptr; }
  absl::Status Reopen() {
    Crash();
    RB_ASSIGN_OR_RETURN(store_, Store::Open(environment_, options_));
    discarder_.emplace(*store_);
    return absl::OkStatus();
  }

  absl::Status Put(int64_t first, int count, const std::string& value, uint32_t table = 1) {
    Batch batch;
    for (int64_t id = first; id < first + count; ++id) batch.Put(Row(id, table), value);
    return store_->Write(batch);
  }
  absl::Status Drop(uint32_t table) {
    Batch batch;
    batch.DropTable(table);
    return store_->Write(batch, {.sync = true, .urgent = true});
  }

  // The values of the ids [0, count).
  absl::StatusOr<Contents> Read(int count, uint32_t table = 1) {
    std::vector<Key> keys;
    for (int id = count; id-- > 0;) keys.push_back(Row(id, table));
    Contents contents;
    RB_RETURN_IF_ERROR(store_->Read(keys, 0, [&](size_t i, std::optional<std::string_view> value) {
      if (value) contents[keys[i].id] = *value;
    }));
    return contents;
  }

  std::vector<std::filesystem::path> TableFiles() const {
    std::vector<std::filesystem::path> files;
    for (const auto& file : std::filesystem::directory_iterator(options_.directory + "/db")) {
      if (file.path().extension() == ".sst") files.push_back(file.path());
    }
    std::ranges::sort(files);
    return files;
  }

 private:
  test::TempDir directory_;
  std::shared_ptr<test::FaultFs> fs_ = std::make_shared<test::FaultFs>(directory_.path());
  Environment environment_{directory_.path(), 1 << 20, fs_};
  StoreOptions options_;
  std::unique_ptr<Store> store_;
  std::optional<FileDiscarder> discarder_;
};

// Random batches, and what the store must hold after each number of them.
class History {
 public:
  static constexpr int kIds = 1500;

  explicit History(int seed) : random_(seed) {}

  absl::Status WriteNext(Store& store, bool sync) {
    Contents next = states_.back();
    Batch batch;
    batch.Put(Row(0), next[0] = std::to_string(states_.size()));
    for (size_t n = random_() % 150; n > 0; --n) {
      const auto id = static_cast<int64_t>(1 + random_() % (kIds - 1));
      if (random_() % 10 == 0) {
        next.erase(id);
        batch.Delete(Row(id));
      } else {
        batch.Put(Row(id), next[id] = next[0] + std::string(400, static_cast<char>(random_())));
      }
    }
    const absl::Status written = store.Write(batch, {.sync = sync});
    if (written.ok()) acknowledged_ = states_.size();
    if (written.ok() || (!store.failure().ok() && states_.size() == acknowledged_ + 1)) {
      states_.push_back(std::move(next));
    }
    return written;
  }

  size_t acknowledged() const { return acknowledged_; }

  // Checks that `contents` is the state after some number of batches, goes back to it, and returns
  // that number.
  size_t RewindTo(const Contents& contents) {
    const size_t count = contents.contains(0) ? std::stoul(contents.at(0)) : 0;
    EXPECT_TRUE(count < states_.size() && contents == states_[count]) << "not a prefix";
    states_.resize(count + 1);
    return acknowledged_ = count;
  }

 private:
  std::mt19937 random_;
  std::vector<Contents> states_ = {{}};
  size_t acknowledged_ = 0;
};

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

// What a cut has kept of table 1.
absl::StatusOr<Contents> ReadCut(Store& store, const std::string& path) {
  RB_RETURN_IF_ERROR(store.checkpointer().FinishCut(path));
  RB_ASSIGN_OR_RETURN(const auto database,
                      Database::OpenLinked(store.environment(), path, store.identity()));
  Contents contents;
  RB_RETURN_IF_ERROR(database->Scan(Row(INT64_MIN), [&](const Key& key, std::string_view value) {
    contents[key.id] = value;
    return true;
  }));
  return contents;
}

TEST(Store, KeepsACutThatIsMadeBeforeOrInTheMiddleOfACheckpoint) {
  Rig rig(/*cache_bytes=*/2 << 20, /*log_bytes=*/4 << 20);
  History history(5);
  const auto write = [&] {
    for (int i = 0; i < 3; ++i) ASSERT_OK(history.WriteNext(rig.store(), /*sync=*/false));
  };
  for (int run = 0; run < 9; ++run) {
    SCOPED_TRACE(run);
    const std::string path = rig.options().directory + "/cuts/" + std::to_string(run);
    const bool fails = run % 3 == 2;
    std::optional<Contents> expected;
    const auto cut = [&] {
      write();
      expected = *rig.Read(History::kIds);
      ASSERT_OK(rig.store().checkpointer().Cut(path));
      EXPECT_ERROR(rig.store().checkpointer().Cut(path + "x"), kUnavailable, "earlier");
      write();
      if (fails) rig.fs().FailAfter(0, /*persistently=*/false);
    };
    write();
    if (run % 3 == 0) cut();
    // The checkpoint holds its lock here, so a cut that waited for it would hang.
    rig.fs().OnSync([&, own = std::this_thread::get_id()](const std::string&) {
      // A compaction syncs too, on a thread of its own.
      if (std::this_thread::get_id() == own && !expected) cut();
    });
    ASSERT_EQ(rig.store().checkpointer().Checkpoint().ok(), !fails);
    rig.fs().OnSync({});
    write();
    const absl::StatusOr<Contents> kept = ReadCut(rig.store(), path);
    EXPECT_TRUE(fails ? !kept.ok() : kept.ok() && *kept == expected) << kept.status();

    // Nothing is lost to the live store, in the cache or after a checkpoint.
    const size_t acknowledged = history.acknowledged();
    ASSERT_EQ(history.RewindTo(*rig.Read(History::kIds)), acknowledged);
    ASSERT_OK(rig.store().checkpointer().Checkpoint());
    ASSERT_OK(rig.Reopen());
    ASSERT_EQ(history.RewindTo(*rig.Read(History::kIds)), acknowledged);
  }
}

TEST(Store, KeepsInACutATableThatIsDroppedAfterIt) {
  Rig rig;
  const std::string path = rig.options().directory + "/cuts/a";
  ASSERT_OK(rig.Put(0, 1, "kept"));
  ASSERT_OK(rig.store().checkpointer().Cut(path));
  ASSERT_OK(rig.Drop(1));
  ASSERT_OK(rig.store().checkpointer().Checkpoint());
  ASSERT_OK(rig.store().state().database->Reclaim());
  EXPECT_THAT(*ReadCut(rig.store(), path), ElementsAre(Pair(0, "kept")));
  EXPECT_TRUE(rig.Read(1)->empty());
}

TEST(Store, CheckpointsOneCutWhileWritesGoOn) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 2, "before"));
  bool wrote = false;
  rig.fs().OnSync([&, own = std::this_thread::get_id()](const std::string&) {
    if (std::this_thread::get_id() == own && !std::exchange(wrote, true)) {
      EXPECT_OK(rig.Put(1, 2, "during"));
    }
  });
  ASSERT_OK(rig.store().checkpointer().Checkpoint());
  Contents checkpointed;
  ASSERT_OK(rig.store().ScanCheckpoint(Row(INT64_MIN), [&](const Key& key, std::string_view value) {
    checkpointed[key.id] = value;
    return true;
  }));
  EXPECT_THAT(checkpointed, ElementsAre(Pair(0, "before"), Pair(1, "before")));
  ASSERT_OK(rig.Reopen());
  EXPECT_THAT(*rig.Read(3), ElementsAre(Pair(0, "before"), Pair(1, "during"), Pair(2, "during")));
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
  EXPECT_GT(discarded, 10);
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

TEST(Store, ThatIsNewNeedsNoPreloadOnceItIsMaintained) {
  Rig rig;
  Maintenance maintenance(rig.environment());
  maintenance.Add(rig.store());
  StoreState& state = rig.store().state();
  const absl::MutexLock lock(&state.mutex);
  EXPECT_TRUE(state.cache.is_complete());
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

TEST(Store, PreloadsNothingThatHasSinceBeenChangedDeletedOrDropped) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 3, "old"));
  ASSERT_OK(rig.Put(0, 3, "dropped", /*table=*/2));
  ASSERT_OK(rig.store().checkpointer().Checkpoint());
  Batch batch;
  batch.Put(Row(0), "new");
  batch.Delete(Row(1));
  ASSERT_OK(rig.store().Write(batch));
  ASSERT_OK(rig.Drop(2));
  ASSERT_OK(rig.Reopen());
  EXPECT_FALSE(Preload(rig.store(), absl::Notification())) << "the database still has the table";
  ASSERT_OK(rig.store().checkpointer().Checkpoint());
  ASSERT_OK(rig.Put(0, 1, "newer"));
  ASSERT_TRUE(Preload(rig.store(), absl::Notification()));

  for (const auto& file : rig.TableFiles()) std::filesystem::resize_file(file, 0);
  rig.environment().block_cache()->EraseUnRefEntries();
  EXPECT_THAT(rig.Read(4).value(), ElementsAre(Pair(0, "newer"), Pair(2, "old")));
  EXPECT_THAT(rig.Read(4, 2).value(), ElementsAre());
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

TEST(Store, GivesBackTheSpaceOfADroppedTableEvenAcrossARestart) {
  Rig rig(4 << 20, 8 << 20);
  ASSERT_OK(rig.Put(0, 10, "kept", 1));
  ASSERT_OK(rig.Put(0, 3000, std::string(1000, 'x'), 2));
  ASSERT_OK(rig.Put(0, 10, "kept", 3));
  ASSERT_OK(rig.store().checkpointer().Checkpoint());
  ASSERT_OK(rig.Drop(2));
  ASSERT_OK(rig.store().Close());
  ASSERT_OK(rig.Reopen());
  const uint64_t before = rig.fs().UsedBytes();
  const Maintenance maintenance(rig.environment(), {&rig.store()});
  EXPECT_TRUE(test::Eventually([&] { return rig.fs().UsedBytes() < before - 2'900'000; },
                               kBackgroundTimeout));
  EXPECT_EQ(rig.Read(10, 1)->size(), 10);
  EXPECT_EQ(rig.Read(3000, 2)->size(), 0);
  EXPECT_EQ(rig.Read(10, 3)->size(), 10);
}

TEST(Store, OnAFullDiskRefusesWritesServesMissesLogsADropAndRecovers) {
  Rig rig;
  const std::string value(1000, 'x');
  for (int id = 0; id < 3000; id += 100) ASSERT_OK(rig.Put(id, 100, value, 1));
  rig.fs().SetCapacity(rig.fs().UsedBytes());
  absl::Status written;
  for (int id = 0; id < 3000 && written.ok(); id += 100) written = rig.Put(id, 100, value, 2);
  EXPECT_ERROR(written, kResourceExhausted, "disk", "full");
  EXPECT_ERROR(rig.Put(0, 1, "small", 2), kResourceExhausted, "drop a table");
  EXPECT_EQ(rig.Read(3000, 1)->size(), 3000);
  EXPECT_OK(rig.Drop(2));

  const Maintenance maintenance(rig.environment(), {&rig.store()});
  rig.fs().SetCapacity(std::nullopt);
  EXPECT_TRUE(
      test::Eventually([&] { return rig.Put(3000, 1, value, 1).ok(); }, kBackgroundTimeout));
  EXPECT_EQ(rig.Read(3001, 1)->size(), 3001);
}

TEST(Store, GivesBackADroppedTableThatHadLeftNoRoomForACompaction) {
  Rig rig(4 << 20, 8 << 20);
  rig.store().state().database->SetCompaction(/*eager=*/true);
  for (int file = 0; file < 8; ++file) {  // With the ninth of its files, it compacts.
    ASSERT_OK(rig.Put(500 * file, 500, std::string(1000, 'x'), 2));
    if (file == 7) rig.fs().SetCapacity(rig.fs().UsedBytes() + 1'500'000);
    ASSERT_OK(rig.store().checkpointer().Checkpoint());
  }
  ASSERT_TRUE(test::Eventually(
      [&] {
        return test::ReadFile(rig.options().directory + "/db/LOG")
                   .find("Waiting after background") != std::string::npos;
      },
      kBackgroundTimeout));
  const uint64_t before = rig.fs().UsedBytes();
  ASSERT_OK(rig.Drop(2));
  ASSERT_OK(rig.store().checkpointer().Checkpoint());
  EXPECT_OK(rig.store().state().database->Reclaim());
  EXPECT_TRUE(test::Eventually([&] { return rig.fs().UsedBytes() < before - 3'000'000; },
                               kBackgroundTimeout));
}

TEST(Store, OnAFullDiskScansItsCacheAndItsDatabaseAsOne) {
  Rig rig(4 << 20, 8 << 20);
  History history(5);
  for (int i = 0; i < 10; ++i) {
    if (i == 6) {
      ASSERT_OK(rig.store().checkpointer().Checkpoint());
    }
    ASSERT_OK(history.WriteNext(rig.store(), /*sync=*/false));
  }
  ASSERT_OK(rig.Put(0, 10, "another table", 2));
  rig.fs().SetCapacity(0);
  rig.store().checkpointer().PrepareScans();
  EXPECT_GT(rig.store().status().log_bytes, 0);
  Contents scanned;
  for (int64_t first = INT64_MIN, left = 0; left == 0; first = scanned.rbegin()->first + 1) {
    left = 7;
    ASSERT_OK(rig.store().ScanCheckpoint(Row(first), [&](const Key& key, std::string_view value) {
      EXPECT_TRUE(scanned.empty() || key.id > scanned.rbegin()->first);
      scanned[key.id] = value;
      return --left > 0;
    }));
  }
  EXPECT_EQ(history.RewindTo(scanned), 10);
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
