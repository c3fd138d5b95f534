// The memory that cached values live in.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "storage/key.h"
#include "storage/memory.h"

namespace rowbank::storage {

// One cached value and its key. The value follows the slot, or, if it is large, a pointer to it.
struct alignas(16) Slot {
  static constexpr size_t kMaxInlineBytes = 8192 - 32;

  enum class State : uint8_t {
    kFree,
    kPresent,
    kAbsent,  // The key is known to have no value.
  };

  int64_t id;  // In a free slot: the number of its page's next free slot.
  uint32_t table;
  uint32_t chunk;
  uint32_t size;
  Kind kind;
  State state;
  uint8_t heat;     // How many laps of the cache's clock it survives unused.
  bool retired;     // The value was replaced, but a checkpoint still reads it.
  uint64_t ticket;  // Tells clean from dirty: see RowCache::next_ticket.

  Key key() const { return {table, kind, id, chunk}; }
  bool large() const { return size > kMaxInlineBytes; }
  char* data() { return large() ? *reinterpret_cast<char**>(this + 1) : inline_data(); }
  const char* data() const { return const_cast<Slot*>(this)->data(); }
  char* inline_data() { return reinterpret_cast<char*>(this + 1); }
  std::string_view value() const { return {data(), size}; }
};
static_assert(sizeof(Slot) == 32);

inline constexpr size_t kPrefetchBlock = 64;

// Calls `use` with each index, having prefetched that slot and `value_bytes` of its value.
//
// A prefetch that misses the TLB holds up the instructions behind it. Spread among the work, such
// misses come one after another; issued in a row, they overlap, and cost a third as much.
template <typename Pointer, typename Use>
void WalkSlots(std::span<Pointer> slots, size_t value_bytes, Use use) {
  constexpr size_t kAhead = 5;
  value_bytes = std::min<size_t>(value_bytes, 640);  // The CPU follows a longer value by itself.
  for (size_t start = 0; start < slots.size(); start += kPrefetchBlock) {
    const size_t end = std::min(start + kPrefetchBlock, slots.size());
    for (size_t i = start; i < end; ++i) Prefetch(slots[i]);
    for (size_t i = start; i < end + kAhead; ++i) {
      if (i < end && value_bytes > 0) Prefetch(slots[i] + 1, value_bytes);
      if (i >= start + kAhead) use(i - kAhead);
    }
  }
}

// Hands out slots from pages of one size class each. The pages lie in one mapping, so a slot has
// a 32-bit handle, and a large cache can use huge pages. It keeps count of its memory but sets no
// limit; that is the cache's job. Not thread-safe.
class SlotHeap {
 public:
  static constexpr size_t kPageBytes = size_t{64} << 10;
  // Handles reach 64 GiB, and the mapping is larger than the capacity.
  static constexpr size_t kMaxCapacity = size_t{56} << 30;

  // Maps address space for `capacity` bytes and for any overshoot.
  explicit SlotHeap(size_t capacity);
  ~SlotHeap();
  SlotHeap(const SlotHeap&) = delete;
  SlotHeap& operator=(const SlotHeap&) = delete;

  // The memory that a value of `size` bytes takes.
  static size_t Footprint(size_t size);
  // Whether a slot made for `had` bytes can hold `wanted` bytes as it is.
  static bool Interchangeable(size_t had, size_t wanted);

  // How much Allocate(size) would add to used_bytes().
  size_t CostOf(size_t size) const;
  // The slot's size is set, and its state is kPresent.
  Slot* Allocate(size_t size);
  void Free(Slot* slot);

  // Memory in pages that hold a slot, and in large values.
  size_t used_bytes() const { return used_bytes_; }
  // Gives empty pages back to the system until at most `bytes` are resident, used ones included.
  void ReleaseDownTo(size_t bytes);

  // How often a page has lost its last slot.
  uint64_t pages_emptied() const { return pages_emptied_; }

  // A handle is never zero.
  uint32_t HandleOf(const Slot* slot) const {
    return static_cast<uint32_t>((reinterpret_cast<const char*>(slot) - base_) / 16 + 1);
  }
  Slot* At(uint32_t handle) const {
    return reinterpret_cast<Slot*>(base_ + size_t{handle - 1} * 16);
  }

  // These three enumerate all slots. An empty page has none, and other pages may have free ones.
  size_t pages() const { return pages_.size(); }
  size_t SlotsIn(size_t page) const { return pages_[page].carved; }
  Slot* SlotAt(size_t page, size_t number) const {
    return reinterpret_cast<Slot*>(base_ + page * kPageBytes + number * pages_[page].stride);
  }

  // Whether the other pages of its class have room for the slots of this one.
  bool CanVacate(size_t page) const;
  // Moves a slot of such a page to another page, and returns its new place.
  Slot* Move(Slot* slot);

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Page {
    uint32_t stride = 0;
    uint32_t live = 0;
    uint32_t carved = 0;  // Slots from this number on have never been used.
    uint32_t first_free = kNone;
    uint32_t open_index = kNone;  // Its place in SizeClass::open.
  };
  struct SizeClass {
    std::vector<uint32_t> open;  // Pages with room.
    size_t free_slots = 0;
  };

  static size_t StrideFor(size_t size);
  uint32_t PageOf(const Slot* slot) const;
  void AddPage(size_t stride);
  Slot* TakeFrom(uint32_t page);
  void GiveBack(Slot* slot);
  void Open(uint32_t page);
  void Close(uint32_t page);

  Mapping memory_;
  char* const base_ = memory_.data();
  std::vector<Page> pages_;
  std::vector<SizeClass> classes_;        // By stride / 16.
  std::vector<uint32_t> empty_pages_;     // Still resident.
  std::vector<uint32_t> released_pages_;  // Given back to the system.
  size_t used_bytes_ = 0;
  uint64_t pages_emptied_ = 0;
};

}  // namespace rowbank::storage
