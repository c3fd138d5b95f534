// How a store serves on a full disk, and frees the space of dropped tables.
#include <filesystem>
#include <optional>
#include <string>

#include "storage/maintenance.h"
#include "storage/store_state.h"
#include "tests/storage/row_key.h"
#include "tests/storage/store_rig.h"
#include "tests/support/eventually.h"
#include "tests/support/status.h"

namespace rowbank::storage {
namespace {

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

// The parameter tells how often the compaction has run out of room.
using FailedCompactions = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(Store, FailedCompactions, testing::Values(1, 2));

TEST_P(FailedCompactions, StopNeitherASnapshotNorTheReclaimOfADroppedTable) {
  Rig rig(4 << 20, 8 << 20);
  rig.store().state().database->SetCompaction(/*eager=*/true);
  for (int file = 0; file < 8; ++file) {  // With the ninth of its files, it compacts.
    ASSERT_OK(rig.Put(500 * file, 500, std::string(1000, 'x'), 2));
    if (file == 7) rig.fs().SetCapacity(rig.fs().UsedBytes() + 1'500'000);
    ASSERT_OK(rig.store().checkpointer().Checkpoint());
  }
  const auto await_failures = [&](int count) {
    const CompactionCounts& counts = rig.store().state().database->compactions();
    return test::Eventually([&] { return counts.failures >= count; }, kBackgroundTimeout);
  };
  ASSERT_TRUE(await_failures(1));
  // While another shard reclaims space, RocksDB sees room to try again.
  rig.environment().CreditSpace(20'000'000);
  ASSERT_TRUE(await_failures(GetParam()));
  rig.environment().CreditSpace(-20'000'000);

  const std::string snapshot = rig.options().directory + "/snapshot";
  const uint64_t before = rig.fs().UsedBytes();
  rig.fs().SetCapacity(2 * before);  // This disk counts a link as a copy.
  EXPECT_OK(rig.store().checkpointer().LinkDatabase(snapshot));
  std::filesystem::remove_all(snapshot);
  rig.fs().SetCapacity(before + 1'000'000);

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

}  // namespace
}  // namespace rowbank::storage
