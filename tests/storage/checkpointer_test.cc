// Checkpoints and cuts that are made while writes go on.
#include "storage/checkpointer.h"

#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "storage/store_state.h"
#include "tests/storage/row_key.h"
#include "tests/storage/store_rig.h"
#include "tests/support/status.h"

namespace rowbank::storage {
namespace {

using testing::ElementsAre;
using testing::Pair;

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

}  // namespace
}  // namespace rowbank::storage
