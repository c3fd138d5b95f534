// One shard and one follower of its changes, on a real store and with no socket.
#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "client/ops/shard_follower.h"
#include "proto/convert.h"
#include "rocksdb/perf_context.h"
#include "server/shard/change_pages.h"
#include "server/shard/write.h"
#include "storage/file_discarder.h"
#include "storage/store_state.h"
#include "tests/support/fault_fs.h"
#include "tests/support/knobs.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"
#include "tests/support/temp_dir.h"

namespace rowbank::server {
namespace {

using test::Floats;
using test::Ids;
using test::Range;
using testing::ElementsAre;
using testing::IsEmpty;
using Copy = std::map<int64_t, float>;  // All values of a row are the same.
using Cursor = v1::ChangeCursor::Shard;

constexpr int64_t kKeptSeconds = 60;

class ChangesTest : public testing::Test {
 protected:
  void Create(int dim = 1) {
    spec_ = test::CountingSpec("t", dim);
    spec_.keep_changes_seconds = kKeptSeconds;
    table_.set_id(77);
    table_.set_generation(1);
    table_.set_dim(dim);
    table_.set_name("t");
    ASSERT_OK(storage::Store::Create(environment_, store_options_));
    Reopen();
    v1::CatalogChange change;
    Commit(change, *change.add_added());
  }

  void Keep(int64_t seconds) {
    spec_.keep_changes_seconds = seconds;
    v1::CatalogChange change;
    Commit(change, *change.mutable_altered());
  }

  void Commit(v1::CatalogChange& change, v1::CatalogEntry& entry) {
    change.set_version(shard_->catalog().last_change().version() + 1);
    entry.set_id(table_.id());
    entry.set_generation(table_.generation());
    *entry.mutable_spec() = wire::ToProto(spec_);
    ASSERT_OK(shard_->ChangeCatalog(change));
  }

  // As after a crash.
  void Reopen() {
    shard_ = nullptr;
    ASSERT_OK_AND_ASSIGN(auto store, storage::Store::Open(environment_, store_options_));
    ASSERT_OK_AND_ASSIGN(shard_, Shard::Open(std::move(store), {.clock = [this] { return now_; }}));
  }

  // Without a value, it deletes the rows.
  absl::Status Write(const Ids& ids, std::optional<float> value) {
    v1::WritePartsRequest request;
    request.set_kind(value ? v1::WRITE_KIND_ASSIGN : v1::WRITE_KIND_DELETE);
    request.mutable_stamp()->set_client(1);
    request.mutable_stamp()->set_sequence(++sequence_);
    request.mutable_stamp()->set_lowest_unfinished(sequence_);
    request.mutable_stamp()->set_age_ms(0);
    request.mutable_stamp()->add_part_counts(1);
    *request.add_tables()->mutable_table() = table_;
    request.add_parts()->add_segments()->set_count(ids.size());
    const Floats values(value ? ids.size() * spec_.dim : 0, value.value_or(0));
    const v1::PartResult result = WritePart(*shard_, request, request.parts(0), {ids, values});
    return {static_cast<absl::StatusCode>(result.code()), result.message()};
  }

  Copy Stored() {
    Copy stored;
    shard_->store().checkpointer().PrepareScans();
    EXPECT_OK(shard_->store().ScanCheckpoint(
        {1, storage::Kind::kRow, INT64_MIN}, [&](const storage::Key& key, std::string_view row) {
          row.copy(reinterpret_cast<char*>(&stored[key.id]), sizeof(float), sizeof(RowHeader));
          return true;
        }));
    return stored;
  }

  absl::StatusOr<v1::ChangePage> Ask(v1::ChangePageRequest request) {
    ++pages_;
    *request.mutable_table() = table_;
    return ReadChangePage(*shard_, request);
  }

  // A cursor from which to follow, after a scan or without one.
  Cursor Begin(bool scan = false) {
    v1::ChangePageRequest request;
    request.mutable_begin();
    const absl::StatusOr<v1::ChangePage> page = Ask(request);
    EXPECT_OK(page);
    Cursor cursor;
    cursor.set_block(page.value_or(v1::ChangePage()).end().block());
    cursor.set_mark(page.value_or(v1::ChangePage()).end().mark());
    cursor.set_scanning(scan);
    return cursor;
  }

  absl::Status Step(client::ShardFollower& follower, ChangeBatch& batch) {
    v1::ChangePageRequest request;
    follower.Ask(request);
    RB_ASSIGN_OR_RETURN(const v1::ChangePage page, Ask(request));
    return follower.Take(page, batch);
  }

  // One whole pass, as one batch, which is what an export makes of it.
  absl::StatusOr<ChangeBatch> Follow(Cursor& cursor, size_t most_ids = SIZE_MAX) {
    ChangeBatch batch;
    for (client::ShardFollower follower(spec_, cursor, most_ids); !follower.done();) {
      RB_RETURN_IF_ERROR(Step(follower, batch));
    }
    return batch;
  }

  Ids ChangedSince(Cursor cursor) {
    const absl::StatusOr<ChangeBatch> batch = Follow(cursor);
    EXPECT_OK(batch);
    Ids ids = batch.value_or(ChangeBatch()).ids;
    std::ranges::sort(ids);
    return ids;
  }

  void Apply(const ChangeBatch& batch, Copy& copy) const {
    for (size_t i = 0; i < batch.ids.size(); ++i) copy[batch.ids[i]] = batch.values[i * spec_.dim];
    for (const int64_t id : batch.deleted) copy.erase(id);
  }

  size_t ListedBytes() {
    size_t bytes = 0;
    shard_->store().checkpointer().PrepareScans();
    EXPECT_OK(shard_->store().ScanCheckpoint(ChangeBlockKey(1, 0),
                                             [&](const storage::Key&, std::string_view block) {
                                               bytes += block.size();
                                               return true;
                                             }));
    return bytes;
  }

  void TrimAfter(absl::Duration time) {
    now_ += time;
    ASSERT_OK(TrimChanges(*shard_));
  }

  test::TempDir directory_;
  std::shared_ptr<test::FaultFs> fs_ = std::make_shared<test::FaultFs>(directory_.path());
  storage::Environment environment_{directory_.path(), 1 << 20, fs_};
  storage::StoreOptions store_options_ = {directory_ / "shard", 5, 4 << 20, 4 << 20};
  absl::Time now_ = absl::FromUnixSeconds(1'700'000'000);
  std::unique_ptr<Shard> shard_;
  TableSpec spec_;
  v1::TableRef table_;
  uint64_t sequence_ = 0;
  int pages_ = 0;
};

// A page has 7 rows, so that scans and blocks are cut short anywhere.
TEST_F(ChangesTest, AFollowerHoldsNothingThatPowerLossTakesAndEndsEqualToTheTable) {
  store_options_.cache_bytes = 2 << 20;
  Create(/*dim=*/16'384);
  std::mt19937 random(test::Knob("SEED", 1));
  std::vector<Copy> history(1);
  size_t witnessed = 0;  // The state that the last page may have shown.
  size_t writes_lost = 0;
  Copy copy;
  std::optional<Cursor> kept;
  Cursor cursor;
  std::optional<client::ShardFollower> follower;
  for (int64_t step = 1, steps = test::Knob("CHANGE_STEPS", 500); step <= steps; ++step) {
    SCOPED_TRACE(step);
    const auto dice = random() % 100;
    if (dice < 45) {
      std::set<int64_t> ids;
      for (auto count = 1 + random() % 9; count > 0; --count) ids.insert(random() % 40);
      const auto value = dice < 33 ? std::optional(static_cast<float>(step)) : std::nullopt;
      ASSERT_OK(Write({ids.begin(), ids.end()}, value));
      Copy& state = history.emplace_back(Copy(history.back()));
      for (const int64_t id : ids) value ? void(state[id] = *value) : void(state.erase(id));
    } else if (dice < 85) {
      if (!follower) {
        if (!kept) copy.clear();
        cursor = kept ? *kept : Begin(/*scan=*/true);
        follower.emplace(spec_, cursor, /*most_ids=*/random() % 50);
      }
      ChangeBatch batch;
      ASSERT_OK(Step(*follower, batch));
      witnessed = history.size() - 1;
      Apply(batch, copy);
      const bool dies_before_keeping_the_cursor = random() % 8 == 0;
      if (!dies_before_keeping_the_cursor) kept = cursor;
      if (dies_before_keeping_the_cursor || follower->done()) follower.reset();
    } else if (dice < 88) {
      kept.reset();
      follower.reset();
    } else if (dice < 91) {
      Begin();  // Another follower.
    } else if (dice < 93) {
      ASSERT_OK(shard_->store().checkpointer().Checkpoint());
    } else if (dice < 96) {
      ASSERT_NO_FATAL_FAILURE(Reopen());
    } else {
      fs_->CutPower();
      shard_ = nullptr;
      fs_->LoseUnsynced(random, 1);
      ASSERT_NO_FATAL_FAILURE(Reopen());
      for (const Copy stored = Stored(); history.back() != stored; ++writes_lost) {
        history.pop_back();
        ASSERT_GT(history.size(), witnessed) << "the follower has seen what is now lost";
      }
    }
    if (!follower && kept && random() % 4 == 0) {
      ASSERT_OK_AND_ASSIGN(const ChangeBatch batch, Follow(*kept));
      witnessed = history.size() - 1;
      Apply(batch, copy);
      ASSERT_EQ(copy, history.back());
    }
  }
  EXPECT_GT(writes_lost, 0);
}

TEST_F(ChangesTest, ListsAHotRowOnceBetweenTwoFollowersAndSendsItOnce) {
  Create();
  Cursor cursor = Begin();
  for (int push = 1; push <= 200; ++push) {
    ASSERT_OK(Write(Range(0, 3000), push));
    if (push % 20 == 0) Begin();
  }
  EXPECT_THAT(ListedBytes(),
              testing::AllOf(testing::Ge(10 * 3000 * 8), testing::Le(10 * 3000 * 9)));
  ASSERT_OK_AND_ASSIGN(const ChangeBatch batch, Follow(cursor));
  EXPECT_EQ(batch.values, Floats(3000, 200));
  EXPECT_THAT(ChangedSince(cursor), IsEmpty());
}

TEST_F(ChangesTest, CostsWhatTheChangesDoAndLeavesTheCacheAlone) {
  Create(/*dim=*/16);
  const Ids changed = {3, 500, 900};
  // With the changes on disk, and nothing of them in the cache.
  const auto blocks_read_with = [&](int64_t rows) {
    for (int64_t id = 0; id < rows; id += 1000) EXPECT_OK(Write(Range(id, 1000), 1));
    const Cursor cursor = Begin();
    EXPECT_OK(Write(changed, 2));
    EXPECT_OK(shard_->store().checkpointer().Checkpoint());
    Reopen();
    const storage::StoreStatus before = shard_->store().status();
    pages_ = 0;
    rocksdb::get_perf_context()->Reset();
    EXPECT_EQ(ChangedSince(cursor), changed);
    const uint64_t blocks = rocksdb::get_perf_context()->block_read_count +
                            rocksdb::get_perf_context()->block_cache_hit_count;
    EXPECT_EQ(pages_, 2);
    Cursor whole = Begin(/*scan=*/true);
    EXPECT_EQ(Follow(whole).value_or(ChangeBatch()).ids.size(), rows);
    const storage::StoreStatus after = shard_->store().status();
    EXPECT_EQ(after.cache_bytes, before.cache_bytes);
    EXPECT_EQ(after.cache_hits + after.cache_misses, before.cache_hits + before.cache_misses);
    return blocks;
  };
  const uint64_t small = blocks_read_with(1000);
  EXPECT_GT(small, 0);
  EXPECT_LE(blocks_read_with(100'000), 2 * small);
}

TEST_F(ChangesTest, SyncsOnlyIfTheTableHasBeenWrittenSince) {
  Create();
  Cursor cursor = Begin();
  ASSERT_OK(Write({1}, 1));
  int syncs = 0;
  fs_->OnSync([&](const std::string&) { ++syncs; });
  for (int pass = 0; pass < 3; ++pass) ASSERT_OK(Follow(cursor));
  fs_->OnSync({});
  EXPECT_EQ(syncs, 1);
}

TEST_F(ChangesTest, KeepsACursorGoodForTheStatedTimeAndThenSaysThatItIsTooOld) {
  Create();
  Cursor old = Begin();
  ASSERT_OK(Write({1}, 1));
  TrimAfter(absl::Seconds(kKeptSeconds));
  EXPECT_THAT(ChangedSince(old), ElementsAre(1));
  Cursor recent = Begin();
  ASSERT_OK(Write({2}, 1));
  TrimAfter(absl::Seconds(1));
  Reopen();
  EXPECT_ERROR(Follow(old), kOutOfRange, "'t'", "too old", "1m");
  ASSERT_OK(Follow(recent));

  TrimAfter(absl::Hours(1000));
  EXPECT_EQ(ListedBytes(), 0);
  ASSERT_OK(Write({3}, 1));
  EXPECT_THAT(ChangedSince(recent), ElementsAre(3)) << "it has missed nothing, however old it is";
}

TEST_F(ChangesTest, HoldsTheDiskLevel) {
  Create();
  storage::FileDiscarder discarder(shard_->store());
  std::vector<uint64_t> peaks;  // Each of two minutes.
  for (int second = 0; second < 8 * kKeptSeconds; second += 5) {
    if (second % (2 * kKeptSeconds) == 0) peaks.push_back(0);
    for (int write = 0; write < 5; ++write) {
      ASSERT_OK(Write(Range(0, 2000), second));
      Begin();
    }
    TrimAfter(absl::Seconds(5));
    ASSERT_OK(discarder.CheckpointAndDiscard());
    storage::Database& database = *shard_->store().state().database;
    if (database.WantsReclaim()) {
      ASSERT_OK(database.Reclaim());
    }
    while (database.IsCompacting()) absl::SleepFor(absl::Milliseconds(1));
    peaks.back() = std::max(peaks.back(), database.LiveBytes());
  }
  EXPECT_LE(ListedBytes(), kKeptSeconds * 2000 * 9);
  EXPECT_LE(peaks[3], peaks[1] * 5 / 4);
}

TEST_F(ChangesTest, RefusesACursorFromBeforeATimeWithoutChanges) {
  Create();
  Cursor cursor = Begin();
  Cursor scan = Begin(/*scan=*/true);
  ASSERT_OK(Write({1}, 1));
  Keep(10 * kKeptSeconds);
  TrimAfter(absl::Seconds(2 * kKeptSeconds));
  ASSERT_OK(Follow(cursor));
  const size_t with_filter = shard_->store().status().cache_bytes;

  Keep(0);
  EXPECT_ERROR(Follow(cursor), kFailedPrecondition, "'t'", "keeps no changes");
  TrimAfter(absl::ZeroDuration());
  EXPECT_EQ(ListedBytes(), 0);
  EXPECT_LT(shard_->store().status().cache_bytes, with_filter);
  ASSERT_OK(Write({2}, 1));
  Keep(kKeptSeconds);
  Reopen();
  EXPECT_ERROR(Follow(cursor), kOutOfRange, "kept no changes");
  EXPECT_ERROR(Follow(scan), kOutOfRange, "kept no changes");

  cursor = Begin(/*scan=*/true);
  ASSERT_OK(Write({3}, 1));
  TrimAfter(absl::Seconds(1));
  EXPECT_THAT(ChangedSince(cursor), ElementsAre(1, 2, 3, 3));
}

TEST_F(ChangesTest, ListsARowWhoseFirstWriteFailed) {
  Create();
  const Cursor cursor = Begin();
  fs_->FailAfter(0, /*persistently=*/false);
  ASSERT_FALSE(Write({1}, 1).ok());
  ASSERT_OK(Write({1}, 1));
  EXPECT_THAT(ChangedSince(cursor), ElementsAre(1));
}

TEST_F(ChangesTest, RefusesACursorOfAHistoryThatAnOlderCopyDoesNotHave) {
  Create();
  ASSERT_OK(Write({1}, 1));
  const Cursor shared = Begin();
  shard_ = nullptr;
  std::filesystem::copy(store_options_.directory, directory_ / "copy",
                        std::filesystem::copy_options::recursive);
  Reopen();
  ASSERT_OK(Write({2}, 1));
  Cursor lost = Begin();

  store_options_.directory = directory_ / "copy";
  Reopen();
  // It lies beyond the list, then at its end, then within it.
  for (const int64_t id : {3, 4, 5}) {
    EXPECT_ERROR(Follow(lost), kOutOfRange, "older copy");
    ASSERT_OK(Write({id}, 1));
  }
  EXPECT_THAT(ChangedSince(shared), ElementsAre(3, 4, 5));
}

TEST_F(ChangesTest, RefusesRequestsThatMakeNoSense) {
  Create();
  ASSERT_OK(Write({1}, 1));
  EXPECT_ERROR(Ask({}), kInvalidArgument, "malformed");
  v1::ChangePageRequest request;
  request.mutable_list()->set_end_block(UINT64_MAX);
  EXPECT_ERROR(Ask(request), kInvalidArgument, "malformed");
  request.mutable_list()->mutable_from()->set_block(UINT64_MAX);
  EXPECT_ERROR(Ask(request), kOutOfRange, "no longer has");
}

}  // namespace
}  // namespace rowbank::server
