#include "storage/recent_writes.h"

#include <random>
#include <vector>

#include "gmock/gmock.h"

namespace rowbank::storage {
namespace {

TEST(RecentWrites, MissesNoWriteHoweverOldAndNamesFewOtherKeys) {
  std::mt19937_64 random(1);
  std::vector<Key> keys(3000);
  for (Key& key : keys) key = {1, Kind::kRow, static_cast<int64_t>(random())};
  RecentWrites writes(/*cache_bytes=*/1 << 20);
  const auto write = [&](size_t i) {
    Batch batch;
    batch.Put(keys[i], "");
    writes.Note(batch);
  };
  for (const uint32_t count : {0, 1, 300, 1024, 1025, 2500, 40}) {
    const uint64_t since = writes.count();
    for (size_t i = 0; i < count; ++i) write(i);
    const std::vector<uint32_t> found = writes.Among(keys, since);
    ASSERT_GE(found.size(), count);
    for (uint32_t i = 0; i < count; ++i) ASSERT_EQ(found[i], i) << count;
    EXPECT_LE(found.size(), count <= 1024 ? count + keys.size() / 20 : keys.size());
  }
  EXPECT_EQ(writes.Among(keys, writes.count() + 1).size(), keys.size());
}

}  // namespace
}  // namespace rowbank::storage
