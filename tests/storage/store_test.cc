#include "storage/store.h"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <thread>

#include "absl/time/clock.h"
#include "storage/maintenance.h"
#include "tests/support/fault_fs.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"

namespace rowbank::storage {
namespace {

using testing::ElementsAre;
using testing::Pair;

using Contents = std::map<int64_t, std::string>;

Key Row(int64_t id, uint32_t table = 1) { return {.table = table, .id = id}; }

// Whether `done` comes true within a generous time.
template <typename Done>
bool Eventually(Done done) {
  for (int i = 0; i < 3000 && !done(); ++i) absl::SleepFor(absl::Milliseconds(10));
  return done();
}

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

  void Crash() { store_ = nullptr; }
  absl::Status Reopen() {
    Crash();
    RB_ASSIGN_OR_RETURN(store_, Store::Open(environment_, options_));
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

TEST(Store, CheckpointsOneCutWhileWritesGoOn) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 2, "before"));
  bool wrote = false;
  rig.fs().OnSync([&](const std::string&) {
    if (!std::exchange(wrote, true)) {
      EXPECT_OK(rig.Put(1, 2, "during"));
    }
  });
  ASSERT_OK(rig.store().Checkpoint());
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

TEST(Store, ReplaysNothingAfterAClose) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 100, std::string(1000, 'x')));
  ASSERT_OK(rig.store().Close());
  EXPECT_EQ(std::filesystem::file_size(rig.options().directory + "/redo"), 4096);
  ASSERT_OK(rig.Reopen());
  EXPECT_EQ(rig.store().log().live_bytes(), 0);
  EXPECT_EQ(rig.Read(100)->size(), 100);
}

TEST(Store, GivesBackTheSpaceOfADroppedTableEvenAcrossARestart) {
  Rig rig(4 << 20, 8 << 20);
  ASSERT_OK(rig.Put(0, 10, "kept", 1));
  ASSERT_OK(rig.Put(0, 3000, std::string(1000, 'x'), 2));
  ASSERT_OK(rig.Put(0, 10, "kept", 3));
  ASSERT_OK(rig.store().Checkpoint());
  ASSERT_OK(rig.Drop(2));
  ASSERT_OK(rig.store().Close());
  ASSERT_OK(rig.Reopen());
  const uint64_t before = rig.fs().UsedBytes();
  const Maintenance maintenance(rig.environment(), {&rig.store()});
  EXPECT_TRUE(Eventually([&] { return rig.fs().UsedBytes() < before - 2'900'000; }));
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
  EXPECT_TRUE(Eventually([&] { return rig.Put(3000, 1, value, 1).ok(); }));
  EXPECT_EQ(rig.Read(3001, 1)->size(), 3001);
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
