// What happens to a key while a prefetch is reading it from the disk.
#include "storage/prefetch.h"

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "storage/block_cache.h"
#include "storage/store.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"
#include "tests/support/watched_fs.h"

namespace rowbank::storage {
namespace {

// Key 0 is "old" on the disk, and a prefetch is held up in reading it.
class HeldPrefetch : public testing::Test {
 protected:
  void SetUp() override {
    const StoreOptions options = {directory_ / "shard", 42, 512 << 10, 4 << 20};
    ASSERT_OK(Store::Create(environment_, options));
    ASSERT_OK_AND_ASSIGN(store_, Store::Open(environment_, options));
    Put(-500, 500, std::string(200, 'x'));  // So that key 0 is in a block of its own.
    Put(0, 1, "old");
    ASSERT_OK(store_->Close());
    store_ = nullptr;
    ASSERT_OK_AND_ASSIGN(store_, Store::Open(environment_, options));
    environment_.block_cache()->EraseUnRefEntries();
    fs_->Hold(1);
    prefetch_ = std::thread([this] { EXPECT_OK(PrefetchKeys(*store_, {&key_, 1}, 8, stop_)); });
    while (fs_->held() == 0) absl::SleepFor(absl::Milliseconds(1));
  }

  void Put(int64_t first, int count, const std::string& value) {
    Batch batch;
    for (int64_t id = first; id < first + count; ++id) batch.Put({.table = 1, .id = id}, value);
    EXPECT_OK(store_->Write(batch));
  }

  void FlushTheCache() {
    for (int64_t round = 1; round <= 20; ++round) {
      EXPECT_OK(store_->checkpointer().Checkpoint());
      Put(1000 * round, 1000, std::string(round % 2 == 0 ? 3 : 200, 'x'));
    }
  }

  std::string FinishAndRead() {
    fs_->Release();
    prefetch_.join();
    std::string found;
    EXPECT_OK(store_->Read({&key_, 1}, 3, [&](size_t, std::optional<std::string_view> value) {
      found = value.value_or("nothing");
    }));
    return found;
  }

  const Key key_ = {.table = 1, .id = 0};
  const test::TempDir directory_;
  const std::shared_ptr<test::WatchedFs> fs_ = std::make_shared<test::WatchedFs>();
  Environment environment_{directory_ / "", 1 << 20, fs_};
  std::unique_ptr<Store> store_;
  std::atomic<bool> stop_ = false;
  std::thread prefetch_;
};

TEST_F(HeldPrefetch, GivesTheValueOnTheDisk) { EXPECT_EQ(FinishAndRead(), "old"); }

TEST_F(HeldPrefetch, DoesNotHideAWrite) {
  Put(0, 1, "new");
  EXPECT_EQ(FinishAndRead(), "new");
}

TEST_F(HeldPrefetch, DoesNotHideAWriteThatHasSinceBeenEvicted) {
  Put(0, 1, "new");
  FlushTheCache();
  EXPECT_EQ(FinishAndRead(), "new");
}

TEST_F(HeldPrefetch, DoesNotReviveADeletedValue) {
  Batch batch;
  batch.Delete(key_);
  EXPECT_OK(store_->Write(batch));
  FlushTheCache();
  EXPECT_EQ(FinishAndRead(), "nothing");
}

}  // namespace
}  // namespace rowbank::storage
