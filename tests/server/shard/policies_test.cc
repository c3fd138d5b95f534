// Freezing, admission and expiry on one shard, with a clock that the test moves.
#include "core/policies.h"

#include <cmath>
#include <memory>

#include "proto/convert.h"
#include "rocksdb/file_system.h"
#include "server/catalog/stored.h"
#include "server/node/sweep.h"
#include "server/shard/read.h"
#include "server/shard/table_clocks.h"
#include "server/shard/write.h"
#include "storage/prefetch.h"
#include "storage/walk.h"
#include "tests/support/eventually.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"
#include "tests/support/temp_dir.h"

namespace rowbank::server {
namespace {

using test::Floats;
using test::Ids;
using test::Range;

// One of the two parts of a push of ones.
struct PushOfOnes {
  Ids ids;
  int64_t step = 1;  // And its sequence.
  uint32_t part = 0;
  bool begun = false;
};

class PoliciesTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(storage::Store::Create(environment_, store_options_));
    Reopen();
    v1::CatalogChange change;
    change.set_version(1);
    *change.add_added() = ShardTable(77, 1, test::CountingSpec("t")).ToEntry();
    ASSERT_OK(shard_->ChangeCatalog(change));
    ref_.set_id(77);
    ref_.set_generation(1);
    ref_.set_dim(1);
  }

  // As after a crash.
  void Reopen() {
    shard_ = nullptr;
    ASSERT_OK_AND_ASSIGN(auto store, storage::Store::Open(environment_, store_options_));
    ASSERT_OK_AND_ASSIGN(
        shard_, Shard::Open(std::move(store), {.clock = [this] { return now_ + wall_step_; },
                                               .steady_clock = [this] { return now_; }}));
  }

  ShardTable& table() { return *shard_->catalog().Find(1); }
  storage::Store& store() { return shard_->store(); }

  void Alter(const Alteration& alteration, bool settling = false) {
    v1::CatalogChange change;
    change.set_version(shard_->catalog().last_change().version() + 1);
    ASSERT_OK_AND_ASSIGN(const TableSpec spec, Altered(*table().live(), alteration));
    *change.mutable_altered() = ShardTable(77, 1, spec).ToEntry();
    change.mutable_altered()->set_settling(settling);
    ASSERT_OK(shard_->ChangeCatalog(change));
  }

  absl::Status Send(const PushOfOnes& push) {
    v1::WritePartsRequest request;
    request.set_kind(v1::WRITE_KIND_PUSH);
    v1::WriteStamp& stamp = *request.mutable_stamp();
    stamp.set_client(1);
    stamp.set_sequence(push.step);
    stamp.add_part_counts(2);
    stamp.set_begun(push.begun);
    *request.add_tables()->mutable_table() = ref_;
    request.mutable_tables(0)->set_step(push.step);
    request.add_parts()->set_number(push.part);
    request.mutable_parts(0)->add_segments()->set_count(push.ids.size());
    const Floats ones(push.ids.size(), 1);
    const v1::PartResult result = WritePart(*shard_, request, request.parts(0), {push.ids, ones});
    return {static_cast<absl::StatusCode>(result.code()), result.message()};
  }

  Floats Read(const Ids& ids) {
    Floats values(ids.size(), NAN);
    EXPECT_OK(LookupRows(*shard_, ref_, ids, values.data()));
    return values;
  }

  void Sweep() {
    std::optional<int64_t> next_id;
    do {
      ASSERT_OK_AND_ASSIGN(const SweptPage page, SweepPage(*shard_, table(), next_id));
      next_id = page.next_id;
    } while (next_id);
  }

  test::TempDir directory_;
  storage::Environment environment_{directory_.path(), 1 << 20, rocksdb::FileSystem::Default()};
  const storage::StoreOptions store_options_ = {directory_ / "shard", 5, 2 << 20, 16 << 20};
  absl::Time now_ = absl::FromUnixSeconds(1'700'000'000);
  absl::Duration wall_step_;  // Moves the wall clock alone.
  std::unique_ptr<Shard> shard_;
  v1::TableRef ref_;
};

TEST_F(PoliciesTest, AFrozenTableKnowsARepeatAndTakesOnlyTheRestOfAWriteThatHasBegun) {
  ASSERT_OK(Send({.ids = {1}}));
  Alter({.frozen = true}, /*settling=*/true);
  Reopen();
  EXPECT_OK(Send({.ids = {1}}));
  EXPECT_ERROR(Send({.ids = {2}, .part = 1}), kFailedPrecondition, "'t' is frozen");
  EXPECT_OK(Send({.ids = {2}, .part = 1, .begun = true}));
  EXPECT_ERROR(Send({.ids = {1}, .step = 2}), kFailedPrecondition, "'t' is frozen");
  EXPECT_EQ(Read({1, 2}), (Floats{-1, -1}));
}

TEST_F(PoliciesTest, OnceAFreezeHasSettledNoWriteCanClaimToHaveBegun) {
  Alter({.frozen = true}, /*settling=*/true);
  Alter({});
  EXPECT_ERROR(Send({.ids = {2}, .part = 1, .begun = true}), kFailedPrecondition, "is frozen");
  Reopen();
  EXPECT_ERROR(Send({.ids = {2}, .part = 1, .begun = true}), kFailedPrecondition, "is frozen");
  EXPECT_EQ(table().rows_stored, 0);
}

TEST_F(PoliciesTest, ARepeatIsNotCountedAgainAfterACrash) {
  Alter({.admit_after = 2});
  ASSERT_OK(Send({.ids = {1}}));
  Reopen();
  ASSERT_OK(Send({.ids = {1}}));
  EXPECT_EQ(table().rows_stored, 0);
  ASSERT_OK(Send({.ids = {1}, .step = 2}));
  EXPECT_EQ(Read({1}), Floats{-1});
}

// The values follow docs/internals/formats.md, for SplitMix64's published first output.
TEST_F(PoliciesTest, CountsAreStoredAsDocumented) {
  Alter({.admit_after = 3, .admit_window = 4096});
  ASSERT_OK(Send({.ids = {0}}));  // It hashes to 0xe220a8397b1dcdaf.
  ASSERT_OK(Send({.ids = {0}, .step = 2}));
  const storage::Key key = {1, storage::Kind{10}, 0xe2};
  std::string bucket;
  ASSERT_OK(store().Read({&key, 1}, 0, [&](size_t, auto value) { bucket = value.value_or(""); }));
  EXPECT_EQ(bucket, std::string("\x02\xcc\x1d\x7b") + std::string(60, '\0'));
}

TEST_F(PoliciesTest, CountsStayWithinTheirWindow) {
  Alter({.admit_after = 2, .admit_window = 1600});
  for (int64_t step = 1; step <= 10; ++step) ASSERT_OK(Send({Range(5000 * step, 5000), step}));
  EXPECT_EQ(storage::UnwrittenKeys(store(), 1, storage::Kind::kPushCounts).size(), 100);
}

TEST_F(PoliciesTest, ARowLastsForItsTimeAndASweepSparesOneThatWasWrittenAfterItLooked) {
  Alter({.expire_after_seconds = 60});
  ASSERT_OK(Send({.ids = {1, 2, 3}}));
  now_ += absl::Seconds(60);
  ASSERT_OK(Send({.ids = {3}, .step = 2}));
  EXPECT_EQ(Read({1, 2, 3}), (Floats{-1, -1, -2}));
  now_ += absl::Seconds(1);
  EXPECT_EQ(Read({1, 2, 3}), (Floats{0, 0, -2}));
  ASSERT_OK(Send({.ids = {2}, .step = 3}));
  EXPECT_EQ(ExpireRows(*shard_, table(), Ids{1, 2, 3, 4}).value_or(-1), 1);
  Reopen();
  EXPECT_EQ(table().rows_stored, 2);
  EXPECT_EQ(Read({1, 2, 3}), (Floats{0, -1, -2}));
}

TEST_F(PoliciesTest, AStepOfTheWallClockMakesNoRowOlderOrYounger) {
  Alter({.expire_after_seconds = 60});
  ASSERT_OK(Send({.ids = {1}}));
  wall_step_ = absl::Hours(1000);
  Sweep();
  Reopen();
  Sweep();
  EXPECT_EQ(Read({1}), Floats{-1});
  wall_step_ = -absl::Hours(1000);
  now_ += absl::Seconds(30);
  ASSERT_OK(Send({.ids = {2}, .step = 2}));
  now_ += absl::Seconds(31);
  EXPECT_EQ(Read({1, 2}), (Floats{0, -1}));
}

TEST_F(PoliciesTest, RowsKeepTheirAgeThroughAFreezeAndRestarts) {
  Alter({.expire_after_seconds = 60});
  ASSERT_OK(Send({.ids = {1}}));
  now_ += absl::Seconds(40);
  Alter({.frozen = true});
  now_ += absl::Hours(1000);
  Reopen();
  Alter({.frozen = false});
  now_ += absl::Seconds(15);
  {
    const ExpirySweeper sweeper(
        [&] { return ExpirySweeper::Shards{std::shared_ptr<Shard>(shard_.get(), [](Shard*) {})}; });
    ASSERT_TRUE(test::Eventually([&] { return !IsClockDue(table(), shard_->moment()); }));
  }
  now_ += absl::Hours(1000);
  Reopen();
  now_ += absl::Seconds(5);
  EXPECT_EQ(Read({1}), Floats{-1});
  now_ += absl::Seconds(1);
  EXPECT_EQ(Read({1}), Floats{0});
}

TEST_F(PoliciesTest, ATableWithoutAStoredClockGoesOnFromItsLastWrite) {
  Alter({.expire_after_seconds = 60});
  ASSERT_OK(Send({.ids = {1}}));
  now_ += absl::Seconds(40);
  ASSERT_OK(Send({.ids = {2}, .step = 2}));
  stored::TableState state;  // As 0.1.0 stored it.
  state.set_rows_stored(2);
  storage::Batch batch;
  Put(batch, TableStateKey(1), state);
  ASSERT_OK(store().Write(batch));
  now_ += absl::Hours(1000);
  Reopen();
  EXPECT_EQ(Read({1, 2}), (Floats{-1, -1}));
  now_ += absl::Seconds(21);
  EXPECT_EQ(Read({1, 2}), (Floats{0, -1}));
}

TEST_F(PoliciesTest, AScanThatOutlastsTheTermHasTheRowsThatWereWrittenMeanwhile) {
  Alter({.expire_after_seconds = 60});
  ASSERT_OK(Send({Range(0, 10)}));
  ASSERT_OK(ScanStoredRows(*shard_, ref_, std::nullopt));
  now_ += absl::Seconds(40);
  ASSERT_OK(Send({.ids = {2, 7}, .step = 2}));
  now_ += absl::Seconds(40);
  ASSERT_OK_AND_ASSIGN(const ScanPage page, ScanStoredRows(*shard_, ref_, 0));
  EXPECT_EQ(page.ids, (Ids{2, 7}));
  EXPECT_EQ(page.values, (Floats{-2, -2}));
}

TEST_F(PoliciesTest, ASweepBetweenThePartsOfAPushChangesNoResult) {
  Alter({.expire_after_steps = 2});
  ASSERT_OK(Send({.ids = {1, 2, 3, 4}}));
  ASSERT_OK(Send({.ids = {1}, .step = 3}));
  Sweep();
  ASSERT_OK(Send({.ids = {2}, .step = 3, .part = 1}));
  ASSERT_OK(Send({.ids = {3}, .step = 4}));
  Sweep();
  ASSERT_OK(Send({.ids = {4}, .step = 4, .part = 1}));
  EXPECT_EQ(Read({1, 2, 3, 4}), (Floats{-2, -2, -1, -1}));
  EXPECT_EQ(table().rows_stored, 4);
}

TEST_F(PoliciesTest, SweepingManyTimesTheCacheLeavesTheRowsInUseThere) {
  Alter({.expire_after_steps = 20});
  for (int64_t step = 1; step <= 10; ++step) ASSERT_OK(Send({Range(10'000 * step, 10'000), step}));
  const Ids hot = Range(0, 2000);
  ASSERT_OK(Send({hot, 31}));
  Read(hot);
  Sweep();
  EXPECT_EQ(table().rows_stored, hot.size());
  const uint64_t misses = store().status().cache_misses;
  EXPECT_EQ(Read(hot), Floats(hot.size(), -1));
  EXPECT_EQ(store().status().cache_misses, misses);
}

// The checkpoint after some 5,000 deletes shrinks the cache's index, which ends the quick walk.
TEST_F(PoliciesTest, ASweepThatHasToBeginAgainCountsEachRowOnce) {
  ASSERT_TRUE(Preload(store(), absl::Notification()));
  Alter({.expire_after_steps = 1});
  for (int64_t step = 1; step <= 12; step += 4) {
    ASSERT_OK(Send({Range(6000 * step, 6000), step}));
    ASSERT_OK(Send({.ids = {0}, .step = step + 2}));
    Sweep();
    EXPECT_EQ(table().rows_stored, 1);
  }
}

TEST_F(PoliciesTest, SweptRowsGiveTheirMemoryBack) {
  ASSERT_TRUE(Preload(store(), absl::Notification()));
  Alter({.expire_after_steps = 1});
  for (int64_t step = 1; step <= 20; step += 2) {
    ASSERT_OK(Send({Range(5000 * step, 5000), step}));
    Sweep();
  }
  EXPECT_EQ(table().rows_stored, 5000);
  EXPECT_EQ(store().status().cache_evictions, 0);
}

}  // namespace
}  // namespace rowbank::server
