// How a store's cache is filled from its database.
#include <filesystem>

#include "absl/synchronization/notification.h"
#include "storage/block_cache.h"
#include "storage/maintenance.h"
#include "storage/prefetch.h"
#include "storage/store_state.h"
#include "tests/storage/row_key.h"
#include "tests/storage/store_rig.h"
#include "tests/support/status.h"

namespace rowbank::storage {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(Store, ThatIsNewNeedsNoPreloadOnceItIsMaintained) {
  Rig rig;
  Maintenance maintenance(rig.environment());
  maintenance.Add(rig.store());
  StoreState& state = rig.store().state();
  const absl::MutexLock lock(&state.mutex);
  EXPECT_TRUE(state.cache.is_complete());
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

}  // namespace
}  // namespace rowbank::storage
