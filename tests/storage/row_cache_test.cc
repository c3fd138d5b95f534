#include "storage/row_cache.h"

#include <map>
#include <random>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/storage/row_key.h"

namespace rowbank::storage {
namespace {

constexpr size_t kCapacity = 2 << 20;

using Value = std::optional<std::string>;

// nullopt on a miss.
std::optional<Value> Cached(RowCache& cache, const Key& key) {
  std::optional<Value> found;
  std::vector<uint32_t> misses;
  const auto keep = [&](size_t, std::optional<std::string_view> value) { found = Value(value); };
  cache.Read({&key, 1}, 0, keep, misses);
  EXPECT_EQ(misses.empty(), found.has_value());
  return found;
}

void Write(RowCache& cache, const Key& key, const Value& value) {
  Batch batch;
  value ? batch.Put(key, *value) : batch.Delete(key);
  cache.Apply(batch);
}

std::map<Key, Value> ContentsOf(const RowCache::Frozen& frozen) {
  std::map<Key, Value> contents;
  for (const Slot* slot : frozen.slots) {
    if (slot == nullptr) continue;
    const Value value = slot->state == Slot::State::kPresent ? Value(slot->value()) : std::nullopt;
    EXPECT_TRUE(contents.emplace(slot->key(), value).second);
  }
  return contents;
}

void Flood(RowCache& cache, int64_t first, int count, size_t bytes = 200) {
  for (int64_t id = first; id < first + count; ++id)
    cache.Fill(Row(id, 9), std::string(bytes, 'f'));
}

TEST(RowCache, KeepsDirtyValuesAndDeletesUntilTheyAreWritten) {
  RowCache cache(kCapacity);
  Write(cache, Row(1), "new");
  Write(cache, Row(2), std::nullopt);
  Flood(cache, 0, 100'000);
  EXPECT_EQ(Cached(cache, Row(1)), Value("new"));
  EXPECT_EQ(Cached(cache, Row(2)), std::make_optional<Value>());
  cache.Freeze();
  cache.Thaw(/*written=*/true);
  Flood(cache, 100'000, 100'000);
  EXPECT_EQ(Cached(cache, Row(1)), std::nullopt);
  EXPECT_LE(cache.used_bytes(), kCapacity);
}

TEST(RowCache, MakesRoomForWhatItLendsAndFillsItAgainAfterwards) {
  RowCache cache(kCapacity);
  const auto values_held = [&] {
    int count = 0;
    for (int64_t id = 0; id < 20'000; ++id) count += Cached(cache, Row(id, 9)) ? 1 : 0;
    return count;
  };
  constexpr ptrdiff_t kLent = kCapacity / 2;
  Flood(cache, 0, 20'000);
  cache.Charge(kLent);
  EXPECT_LE(cache.used_bytes(), kCapacity);
  EXPECT_LT(200 * values_held(), kLent);
  cache.Charge(-kLent);
  Flood(cache, 0, 20'000);
  EXPECT_GT(200 * values_held(), kLent);
}

TEST(RowCache, NeverFillsOverAWrite) {
  RowCache cache(kCapacity);
  Write(cache, Row(1), "new");
  cache.Fill(Row(1), "old");
  EXPECT_EQ(Cached(cache, Row(1)), Value("new"));
}

TEST(RowCache, LetsMissesBypassWhenEverythingIsDirty) {
  RowCache cache(kCapacity);
  Batch batch;
  for (int64_t id = 0; id < 20'000; ++id) batch.Put(Row(id), std::string(200, 'd'));
  EXPECT_TRUE(cache.HasRoomFor(batch)) << "a batch larger than the cache must not wait for ever";
  cache.Apply(batch);
  EXPECT_FALSE(cache.HasRoomFor(Batch()));
  const size_t used = cache.used_bytes();
  Flood(cache, 0, 5000);
  EXPECT_EQ(cache.used_bytes(), used);
  cache.Freeze();
  cache.Thaw(/*written=*/true);
  EXPECT_LE(cache.used_bytes(), kCapacity);
}

TEST(RowCache, KeepsHotRowsThroughAScanOfItsOwnSize) {
  RowCache cache(kCapacity);
  Flood(cache, 0, 20'000);
  for (int64_t id = 0; id < 500; ++id) {
    cache.Fill(Row(id), std::string(200, 'h'));
    for (int i = 0; i < 3; ++i) Cached(cache, Row(id));
  }
  Flood(cache, 20'000, 10'000);
  for (int64_t id = 0; id < 500; ++id) ASSERT_TRUE(Cached(cache, Row(id))) << id;
}

TEST(RowCache, PassesMemoryToAnotherSizeThoughEveryPageHasADirtyRow) {
  RowCache cache(kCapacity);
  for (int64_t id = 0; id < 7000; ++id) {
    id % 50 == 0 ? Write(cache, Row(id), std::string(200, 'd')) : Flood(cache, id, 1);
  }
  for (const size_t bytes : {3000, 100'000}) {
    const int count = static_cast<int>(kCapacity / 2 / bytes);
    const auto first = static_cast<int64_t>(bytes * 10);
    Flood(cache, first, count, bytes);
    int kept = 0;
    for (int i = 0; i < count; ++i) kept += Cached(cache, Row(first + i, 9)) ? 1 : 0;
    EXPECT_GE(kept, count / 2) << bytes;
    EXPECT_LE(cache.used_bytes(), kCapacity);
  }
  EXPECT_EQ(ContentsOf(cache.Freeze()).size(), 140);
}

TEST(RowCache, KnowsWhatANewTableLacksOnlyUntilItEvictsOneOfItsRows) {
  RowCache cache(kCapacity);
  cache.NoteEmpty(1);
  Write(cache, Row(1), "one");
  EXPECT_EQ(Cached(cache, Row(2)), std::make_optional<Value>());
  cache.Freeze();
  cache.Thaw(/*written=*/true);
  Flood(cache, 0, 100'000);
  EXPECT_EQ(Cached(cache, Row(1)), std::nullopt);
}

TEST(RowCache, FindsARepeatedListOfKeysAfterItsRowsHaveMovedOrGone) {
  RowCache cache(kCapacity);
  std::vector<Key> keys(300);
  for (int64_t id = 0; id < 300; ++id) keys[id] = Row(id);
  const auto read_all = [&] {
    std::string firsts(keys.size(), '?');
    std::vector<uint32_t> misses;
    const auto keep = [&](size_t i, auto value) { firsts[i] = value ? value->front() : '-'; };
    cache.Read(keys, 0, keep, misses);
    return firsts;
  };
  const auto write_all = [&](char fill, size_t bytes) {
    for (const Key& key : keys) Write(cache, key, std::string(bytes, fill));
    EXPECT_EQ(read_all(), std::string(keys.size(), fill));
  };
  write_all('a', 200);
  cache.Freeze();
  write_all('b', 200);  // To new slots, while the old ones still hold the keys.
  cache.Thaw(/*written=*/true);
  write_all('c', 900);
  cache.Freeze();
  cache.Thaw(/*written=*/true);
  Flood(cache, 0, 100'000, 40);
  EXPECT_EQ(read_all(), std::string(keys.size(), '?'));
}

// Plays the store's part against maps, with writes, drops and evictions while a cut is frozen.
TEST(RowCache, AgreesWithAModel) {
  std::mt19937 random(7);
  RowCache cache(kCapacity);
  std::map<Key, Value> truth, database, at_freeze;
  const RowCache::Frozen* frozen = nullptr;
  uint32_t oldest_table = 1;
  const auto present = [](std::map<Key, Value> values) {
    std::erase_if(values, [](const auto& pair) { return !pair.second; });
    return values;
  };
  for (int step = 0; step < 60'000; ++step) {
    const Key key = Row(static_cast<int64_t>(random() % 1500), oldest_table + random() % 3);
    const int action = static_cast<int>(random() % 3000);
    if (action < 1400) {
      const std::optional<Value> cached = Cached(cache, key);
      ASSERT_EQ(cached.value_or(database[key]), truth[key]) << step;
      if (!cached) cache.Fill(key, database[key]);
    } else if (action < 2990) {
      constexpr size_t kSizes[] = {0, 8, 20, 276, 276, 276, 528, 1500, 1600, 8160, 8161, 20'000};
      Value value = std::to_string(step);
      value->resize(kSizes[random() % (step % 8 == 0 ? 12 : 8)], static_cast<char>(step));
      Write(cache, key, truth[key] = action < 1500 ? std::nullopt : value);
    } else if (action == 2990 && step % 4 == 0) {
      Batch batch;
      batch.DropTable(oldest_table);
      cache.Apply(batch);
      std::erase_if(truth, [&](const auto& pair) { return pair.first.table == oldest_table; });
      cache.NoteEmpty(++oldest_table + 2);
    } else if (frozen == nullptr) {
      frozen = &cache.Freeze();
      at_freeze = truth;
    } else {
      const bool written = random() % 4 != 0;
      if (written) {
        for (const uint32_t table : frozen->dropped_tables) {
          std::erase_if(database, [&](const auto& pair) { return pair.first.table == table; });
        }
        for (const auto& [changed, value] : ContentsOf(*frozen)) database[changed] = value;
        ASSERT_TRUE(present(database) == present(at_freeze)) << step;
      }
      cache.Thaw(written);
      frozen = nullptr;
    }
  }
  EXPECT_GT(oldest_table, 2);
}

}  // namespace
}  // namespace rowbank::storage
