#include "storage/sort_slots.h"

#include <algorithm>
#include <random>

#include "gtest/gtest.h"

namespace rowbank::storage {
namespace {

TEST(SortedByKey, AgreesWithComparingKeysHoweverTheIdsAreSpread) {
  std::mt19937_64 random(1);
  for (const int bits : {1, 6, 13, 40, 64}) {
    std::vector<Slot> slots(20'000);
    std::vector<Slot*> listed = {nullptr};
    std::vector<Key> expected;
    for (Slot& slot : slots) {
      slot.id = static_cast<int64_t>(random()) >> (64 - bits);
      if (random() % 5000 == 0) slot.id = random() % 2 == 0 ? INT64_MIN : INT64_MAX;
      slot.table = random() % 3;
      slot.kind = random() % 100 == 0 ? Kind::kClient : Kind::kRow;
      slot.chunk = random() % 4;
      listed.push_back(&slot);
      expected.push_back(slot.key());
    }
    std::ranges::sort(expected);
    EXPECT_TRUE(std::ranges::equal(SortedByKey(listed), expected, {}, &Slot::key)) << bits;
  }
}

}  // namespace
}  // namespace rowbank::storage
