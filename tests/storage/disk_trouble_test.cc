// A store shows the trouble of its disk, and works again once that is over.
#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

#include "core/trouble.h"
#include "storage/maintenance.h"
#include "storage/store_state.h"
#include "tests/storage/store_rig.h"
#include "tests/support/eventually.h"

namespace rowbank::storage {
namespace {

bool HasTrouble(TroubleKind kind) {
  return std::ranges::count(CurrentTroubles(), kind, &TroubleReport::kind) > 0;
}

bool Soon(const std::function<bool()>& condition) {
  return test::Eventually(condition, kBackgroundTimeout);
}

// Fails as the operating system would, and as RocksDB would pass that on.
class ErrnoFs : public rocksdb::FileSystemWrapper {
 public:
  ErrnoFs() : FileSystemWrapper(FileSystem::Default()) {}
  const char* Name() const override { return "ErrnoFs"; }

  std::atomic<int> table_file_error = 0;  // For those that compactions write.
  std::atomic<int> link_error = 0;

  rocksdb::IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                    std::unique_ptr<rocksdb::FSWritableFile>* file,
                                    rocksdb::IODebugContext* debug) override {
    const int error = path.ends_with(".sst") ? table_file_error.load() : 0;
    return error != 0 ? Failure(path, error)
                      : target()->NewWritableFile(path, options, file, debug);
  }
  rocksdb::IOStatus LinkFile(const std::string& from, const std::string& to,
                             const rocksdb::IOOptions& options,
                             rocksdb::IODebugContext* debug) override {
    return link_error != 0 ? Failure(to, link_error) : target()->LinkFile(from, to, options, debug);
  }

 private:
  static rocksdb::IOStatus Failure(const std::string& path, int error) {
    return rocksdb::IOStatus::IOError(path, std::generic_category().message(error));
  }
};

class OnErrnoFs : public testing::Test {
 protected:
  void Open() {
    ASSERT_OK(Store::Create(environment_, options_));
    ASSERT_OK_AND_ASSIGN(store_, Store::Open(environment_, options_));
  }

  absl::Status PutAndCheckpoint(int64_t id) {
    Batch batch;
    batch.Put(Row(id), "value");
    RB_RETURN_IF_ERROR(store_->Write(batch));
    return store_->checkpointer().Checkpoint();
  }

  static int CountRows(Database& database) {
    int rows = 0;
    EXPECT_OK(database.Scan(Row(0), [&](const Key&, std::string_view) { return ++rows > 0; }));
    return rows;
  }

  test::TempDir directory_;
  std::shared_ptr<ErrnoFs> fs_ = std::make_shared<ErrnoFs>();
  Environment environment_{directory_.path(), 1 << 20, fs_};
  const StoreOptions options_ = {directory_ / "shard", 40};
  std::unique_ptr<Store> store_;
};

class PassingError : public OnErrnoFs,
                     public testing::WithParamInterface<std::pair<int, TroubleKind>> {};
INSTANTIATE_TEST_SUITE_P(Store, PassingError,
                         testing::Values(std::pair(EDQUOT, TroubleKind::kDiskFull),
                                         std::pair(EIO, TroubleKind::kDiskError),
                                         std::pair(EMFILE, TroubleKind::kFileLimit)));

TEST_P(PassingError, InACompactionShowsAndEnds) {
  const auto [error, kind] = GetParam();
  ASSERT_NO_FATAL_FAILURE(Open());
  Database& database = *store_->state().database;
  fs_->table_file_error = error;
  for (int id = 0; id < 15; ++id) ASSERT_OK(PutAndCheckpoint(id));  // The 16th file starts it.
  ASSERT_TRUE(Soon([&] { return database.compactions().failures > 0; }));
  EXPECT_TRUE(HasTrouble(kind));

  fs_->table_file_error = 0;
  const Maintenance maintenance(environment_, {store_.get()});
  EXPECT_TRUE(Soon([&] { return database.compactions().count > 0 && !HasTrouble(kind); }));
  EXPECT_OK(PutAndCheckpoint(15));
  EXPECT_EQ(CountRows(database), 16);
}

TEST_F(OnErrnoFs, AStoreAndItsSnapshotsNeedNoHardLinks) {
  fs_->link_error = EPERM;
  ASSERT_NO_FATAL_FAILURE(Open());
  ASSERT_OK(PutAndCheckpoint(1));
  const std::string path = options_.directory + "/snapshots/1";
  ASSERT_OK(store_->checkpointer().LinkDatabase(path));
  ASSERT_OK(PutAndCheckpoint(2));
  ASSERT_OK_AND_ASSIGN(const auto snapshot, Database::OpenLinked(environment_, path, 40));
  EXPECT_EQ(CountRows(*snapshot), 1);
  EXPECT_EQ(CountRows(*store_->state().database), 2);
}

TEST_F(OnErrnoFs, ReadsMoreTableFilesThanItMayKeepOpen) {
  environment_.LimitOpenFiles(2);
  ASSERT_NO_FATAL_FAILURE(Open());
  for (int id = 0; id < 10; ++id) ASSERT_OK(PutAndCheckpoint(id));
  EXPECT_EQ(CountRows(*store_->state().database), 10);
  int open = 0;
  for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    open += std::filesystem::read_symlink(link, closed).extension() == ".sst" ? 1 : 0;
  }
  EXPECT_EQ(open, 2);
}

TEST(Store, GoesOnAfterAnErrorAtAnyPointOfACheckpoint) {
  Rig rig;
  History history(7);
  for (int point = 0; point < 120; ++point) {
    ASSERT_OK(history.WriteNext(rig.store(), /*sync=*/true));
    rig.fs().FailAfter(point % 24, /*persistently=*/false);
    rig.store().checkpointer().Checkpoint().IgnoreError();
    rig.fs().Heal();
    ASSERT_TRUE(Soon([&] { return rig.store().checkpointer().Checkpoint().ok(); }));
  }
  ASSERT_OK(rig.Reopen());
  EXPECT_EQ(history.RewindTo(*rig.Read(History::kIds)), 120);
}

TEST(Store, TakesWritesAgainAfterAFailedSyncAndHasLostNone) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 1, "before"));
  rig.fs().OnSync([&](const std::string&) { rig.fs().FailAfter(0, /*persistently=*/true); });
  Batch batch;
  batch.Put(Row(1), "refused");
  ASSERT_FALSE(rig.store().Write(batch, {.sync = true}).ok());
  EXPECT_FALSE(rig.store().RepairLog().ok());
  EXPECT_TRUE(HasTrouble(TroubleKind::kDiskError));

  rig.fs().OnSync(nullptr);
  rig.fs().Heal();
  {
    const Maintenance maintenance(rig.environment(), {&rig.store()});
    ASSERT_TRUE(Soon([] { return CurrentTroubles().empty(); }));
  }
  ASSERT_OK(rig.Put(2, 1, "after"));
  ASSERT_OK(rig.store().Sync());
  rig.Crash();
  std::mt19937 random(1);
  rig.fs().LoseUnsynced(random, 1);
  ASSERT_OK(rig.Reopen());
  EXPECT_EQ(*rig.Read(3), (Contents{{0, "before"}, {2, "after"}}));
}

TEST(Store, OpensOnAFullDiskAndWritesOnceThereIsRoom) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 10, "kept"));
  rig.fs().SetCapacity(0);
  ASSERT_OK(rig.Reopen());
  EXPECT_TRUE(HasTrouble(TroubleKind::kDiskFull));
  EXPECT_EQ(rig.Read(10)->size(), 10);
  EXPECT_ERROR(rig.Put(10, 1, "more"), kResourceExhausted, "is full");

  rig.fs().SetCapacity(std::nullopt);
  EXPECT_OK(rig.store().checkpointer().LinkDatabase(rig.options().directory + "/copy"));
  rig.environment().reserve().Refresh();
  EXPECT_FALSE(HasTrouble(TroubleKind::kDiskFull));
  ASSERT_OK(rig.Put(10, 1, "more"));
  ASSERT_OK(rig.store().Close());
  ASSERT_OK(rig.Reopen());
  EXPECT_EQ(rig.Read(11)->size(), 11);
}

TEST(Store, IsCutForSendingOnADiskThatAnotherWriterKeepsFull) {
  Rig rig;
  ASSERT_OK(rig.Put(0, 100, std::string(1000, 'x')));
  rig.fs().SetCapacity(rig.fs().UsedBytes());
  rig.environment().reserve().Refresh();
  rig.fs().SetCapacity(rig.fs().UsedBytes());  // It has taken what the reserve gave up.
  EXPECT_ERROR(rig.Put(0, 1, "refused"), kResourceExhausted, "is full");
  EXPECT_OK(rig.store().checkpointer().Checkpoint());
  EXPECT_OK(rig.store().checkpointer().LinkDatabase(rig.options().directory + "/copy"));
}

TEST(Store, HasItsLogFittedToASmallDiskBeforeTheFirstWrite) {
  Rig rig(4 << 20, 64 << 20);
  rig.fs().SetCapacity(rig.fs().UsedBytes() + (40 << 20));
  Maintenance maintenance(rig.environment());
  maintenance.Add(rig.store());
  EXPECT_LE(rig.store().status().log_capacity, 11 << 20);
}

// The parameter tells whether the disk is full, or else the store idle.
using UnusedLog = testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(Store, UnusedLog, testing::Bool());

TEST_P(UnusedLog, GivesItsSpaceBack) {
  Rig rig(4 << 20, 64 << 20);
  for (int i = 0; i < 40; ++i) ASSERT_OK(rig.Put(0, 100, std::string(1000, 'x')));
  if (GetParam()) rig.fs().SetCapacity(rig.fs().UsedBytes());
  {
    const Maintenance maintenance(rig.environment(), {&rig.store()},
                                  GetParam() ? absl::Hours(1) : absl::Milliseconds(100));
    const std::string log = Store::LogPath(rig.options().directory);
    EXPECT_TRUE(Soon([&] { return std::filesystem::file_size(log) <= 4096; }));
  }
  ASSERT_OK(rig.Reopen());
  EXPECT_EQ(rig.Read(100)->size(), 100);
}

TEST(Store, LosesNothingWhenItsLogIsCutAtAnyPlaceOfTheRing) {
  Rig rig(4 << 20, 512 << 10);
  History history(8);
  std::mt19937 random(9);
  for (int i = 1; i <= 300; ++i) {
    ASSERT_OK(history.WriteNext(rig.store(), /*sync=*/true));
    RedoLog& log = *rig.store().state().log;
    log.SetCap((128 << 10) << (random() % 3));
    if (random() % 8 == 0) {
      // A cut's checkpoint leaves the later records live, in the middle of the file.
      ASSERT_OK(
          rig.store().checkpointer().Cut(rig.options().directory + "/s/" + std::to_string(i)));
      ASSERT_OK(history.WriteNext(rig.store(), /*sync=*/true));
      rig.store().checkpointer().SettleCut();
    }
    ASSERT_OK(log.Shrink());
    if (random() % 10 > 0) continue;
    const size_t acknowledged = history.acknowledged();
    ASSERT_OK(rig.Reopen());
    ASSERT_EQ(history.RewindTo(*rig.Read(History::kIds)), acknowledged);
  }
}

}  // namespace
}  // namespace rowbank::storage
