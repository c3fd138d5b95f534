// Walks beside writes, checkpoints and evictions, which happen between their visits.
#include "storage/walk.h"

#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>

#include "storage/store.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"

namespace rowbank::storage {
namespace {

using Values = std::map<int64_t, std::string>;

class Walk : public testing::Test {
 protected:
  void Open(size_t cache_bytes) {
    const StoreOptions options = {directory_ / "shard", 42, cache_bytes, 16 << 20};
    ASSERT_OK(Store::Create(environment_, options));
    ASSERT_OK_AND_ASSIGN(store_, Store::Open(environment_, options));
    store_->NoteEmpty(1);
  }

  // Beside each value go others that a walk must pass by.
  void Put(int64_t id, const std::string& text) {
    Batch batch;
    batch.Put({1, Kind::kRow, id}, values_[id] = text + std::string(200, '.'));
    if (id % 8 == 0) {
      batch.Put({1, Kind::kRow, id, 1}, "another chunk");
      batch.Put({1, Kind::kSparseRow, id}, "another kind");
      batch.Put({2, Kind::kRow, id}, "another table");
    }
    EXPECT_OK(store_->Write(batch));
  }

  void Delete(int64_t id) {
    Batch batch;
    batch.Delete({1, Kind::kRow, id});
    EXPECT_OK(store_->Write(batch));
    values_.erase(id);
  }

  // Some values are only on disk, some only in the cache, and some have changed or gone since.
  void Fill(int count) {
    for (int64_t id = -count / 2; id < count / 2; ++id) Put(id, "old");
    Put(INT64_MIN, "first");
    ASSERT_OK(store_->checkpointer().Checkpoint());
    for (int64_t id = -count / 2; id < count / 2; id += 7) Put(id, "new");
    for (int64_t id = -count / 2; id < count / 2; id += 11) Delete(id);
    Put(INT64_MAX, "last");
  }

  void Note(const WalkedValue& value) {
    EXPECT_EQ(value.size, value.head.size());
    EXPECT_TRUE(seen_.emplace(value.id, value.head).second) << value.id << " came twice";
  }

  // Returns the number of pages.
  int WalkPages(const WalkOptions& options, WalkVisitor visit) {
    int pages = 0;
    for (std::optional<int64_t> next = INT64_MIN; next; ++pages) {
      const auto page = WalkPage(*store_, options, *next, visit);
      EXPECT_OK(page.status());
      next = page.value_or(std::nullopt);
    }
    return pages;
  }

  // Writes some row again as it is, and now and then checkpoints.
  void Disturb() {
    const auto row = values_.lower_bound(static_cast<int64_t>(random_() % 3000) - 1500);
    Batch batch;
    batch.Put({1, Kind::kRow, row->first}, row->second);
    EXPECT_OK(store_->Write(batch));
    if (random_() % 500 == 0) {
      EXPECT_OK(store_->checkpointer().Checkpoint());
    }
  }

  const WalkOptions options_ = {.table = 1, .bytes_wanted = 1000};
  const test::TempDir directory_;
  Environment environment_{directory_ / "", 1 << 20};
  std::unique_ptr<Store> store_;
  Values values_;
  Values seen_;
  std::mt19937 random_{7};
};

TEST_F(Walk, OfACachedTableSeesEachValueOnceBesideWrites) {
  Open(8 << 20);
  Fill(3000);
  EXPECT_TRUE(WalkCached(*store_, options_, [&](const WalkedValue& value) {
    Note(value);
    Disturb();
  }));
  EXPECT_EQ(seen_, values_);
}

TEST_F(Walk, OfTheCacheGivesUpWhenTheIndexGrows) {
  Open(8 << 20);
  Fill(300);
  int64_t fresh = 1000;
  EXPECT_FALSE(WalkCached(*store_, options_, [&](const WalkedValue&) {
    for (int i = 0; i < 20; ++i) Put(fresh++, "more");
  }));
}

TEST_F(Walk, OfTheCacheGivesUpOnceAValueIsEvictedOrTimeIsUp) {
  Open(512 << 10);
  Fill(300);
  const auto ignore = [](const WalkedValue&) {};
  EXPECT_TRUE(WalkCached(*store_, options_, ignore));
  EXPECT_FALSE(WalkCached(*store_, {.table = 1, .time_limit = -absl::Seconds(1)}, ignore));
  Fill(3000);
  EXPECT_FALSE(WalkCached(*store_, options_, ignore));
}

TEST_F(Walk, InPagesSeesEachValueOnceBesideWritesAndEvictions) {
  Open(512 << 10);
  Fill(3000);
  for (const WalkOptions& limited :
       {options_, WalkOptions{1, Kind::kRow, 1000, absl::ZeroDuration()},
        WalkOptions{.table = 1, .bytes_wanted = 1000, .most_unwritten = 16}}) {
    for (int i = 0; i < 200; ++i) Disturb();
    seen_.clear();
    const int pages = WalkPages(limited, [&](const WalkedValue& value) {
      Note(value);
      Disturb();
    });
    EXPECT_EQ(seen_, values_);
    EXPECT_EQ(pages == 1, limited.time_limit == options_.time_limit &&
                              limited.most_unwritten == options_.most_unwritten);
  }
}

TEST_F(Walk, LeavesTheCacheAndTheCheckpointsAlone) {
  Open(512 << 10);
  Fill(3000);
  const StoreStatus before = store_->status();
  WalkPages(options_, [&](const WalkedValue& value) {
    const Key key = {1, Kind::kRow, value.id};
    EXPECT_OK(store_->Peek({&key, 1}, [&](size_t, std::optional<std::string_view> peeked) {
      EXPECT_EQ(peeked, value.head);
    }));
    Note(value);
  });
  EXPECT_EQ(seen_, values_);
  const StoreStatus after = store_->status();
  EXPECT_GT(before.cache_evictions, 0);
  EXPECT_EQ(after.cache_evictions, before.cache_evictions);
  EXPECT_EQ(after.cache_hits + after.cache_misses, before.cache_hits + before.cache_misses);
  EXPECT_EQ(after.checkpoints, before.checkpoints);
}

}  // namespace
}  // namespace rowbank::storage
