#include "storage/sort_slots.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

namespace rowbank::storage {
namespace {

// What tells a slot from the others of its table and kind, so that sorting need not visit it.
struct Item {
  int64_t id;
  uint32_t chunk;
  uint32_t index;
};

// Ids are spread too evenly for comparisons to be predictable, so it deals the items into ranges
// of ids, and compares only the few that end up together.
void Sort(std::span<Item> items, std::span<Item> scratch) {
  constexpr int kBits = 8;
  const auto [low, high] = std::ranges::minmax(items, {}, &Item::id);
  const auto offset = [low = low.id](int64_t id) {
    return static_cast<uint64_t>(id) - static_cast<uint64_t>(low);
  };
  if (items.size() <= 48 || low.id == high.id) {
    std::ranges::sort(items, {}, [](const Item& item) { return std::pair(item.id, item.chunk); });
    return;
  }
  const int shift = std::max(0, static_cast<int>(std::bit_width(offset(high.id))) - kBits);
  std::array<uint32_t, (1 << kBits) + 1> ends = {};
  for (const Item& item : items) ++ends[(offset(item.id) >> shift) + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (const Item& item : items) scratch[ends[offset(item.id) >> shift]++] = item;
  std::ranges::copy(scratch.first(items.size()), items.begin());
  uint32_t start = 0;
  for (const uint32_t end : ends) {
    if (end - start > 1) Sort(items.subspan(start, end - start), scratch);
    start = end;
  }
}

}  // namespace

std::vector<const Slot*> SortedByKey(std::span<Slot* const> slots) {
  std::map<std::pair<uint32_t, Kind>, std::vector<Item>> groups;
  auto group = groups.end();
  WalkSlots(slots, 0, [&](size_t i) {
    if (slots[i] == nullptr) return;
    const Slot& slot = *slots[i];
    const std::pair name(slot.table, slot.kind);
    if (group == groups.end() || group->first != name) group = groups.try_emplace(name).first;
    group->second.push_back({slot.id, slot.chunk, static_cast<uint32_t>(i)});
  });
  std::vector<const Slot*> sorted;
  sorted.reserve(slots.size());
  std::vector<Item> scratch;
  for (auto& [name, items] : groups) {
    scratch.resize(std::max(scratch.size(), items.size()));
    Sort(items, scratch);
    for (const Item& item : items) sorted.push_back(slots[item.index]);
  }
  return sorted;
}

}  // namespace rowbank::storage
