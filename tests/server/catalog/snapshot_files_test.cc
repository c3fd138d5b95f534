#include "server/catalog/snapshot_files.h"

#include <array>
#include <string>
#include <thread>

#include "tests/storage/store_rig.h"
#include "tests/support/status.h"

namespace rowbank::server {
namespace {

TEST(SnapshotFiles, AreWholeForEachOfSeveralThreadsThatTrimThemAtOnce) {
  storage::Rig rig;
  storage::Store& store = rig.store();
  ASSERT_OK(rig.Put(0, 1, "kept", /*table=*/1));
  ASSERT_OK(rig.Put(0, 100, std::string(1000, 'x'), /*table=*/2));
  for (uint64_t id = 1; id <= 10; ++id) {
    ASSERT_OK(store.checkpointer().Cut(SnapshotPath(store, id)));
    ASSERT_OK(store.checkpointer().FinishCut(SnapshotPath(store, id)));
    v1::SnapshotEntry entry;
    entry.mutable_info()->set_id(id);
    const auto trim_and_open = [&] {
      EXPECT_THAT(ListWholeSnapshots(store).value(), testing::Contains(id));
      ASSERT_OK(TrimSnapshot(store, id, std::array{1U}));
      ASSERT_OK_AND_ASSIGN(const auto snapshot, ShardSnapshot::Open(store, entry));
      EXPECT_LT(snapshot->database().LiveBytes(), 20'000);
    };
    const std::array threads = {std::jthread(trim_and_open), std::jthread(trim_and_open),
                                std::jthread(trim_and_open)};
  }
}

}  // namespace
}  // namespace rowbank::server
