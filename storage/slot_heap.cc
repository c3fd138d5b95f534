#include "storage/slot_heap.h"

#include <cstring>

#include "core/log.h"

namespace rowbank::storage {
namespace {

// A commit cannot fail, so it may overshoot the capacity by a record, and by a page for each class.
constexpr size_t kOvershootBytes = size_t{256} << 20;
constexpr size_t kHugePagesFrom = size_t{32} << 20;

size_t LargeBytes(size_t size) { return size > Slot::kMaxInlineBytes ? size + size / 8 : 0; }

}  // namespace

SlotHeap::SlotHeap(size_t capacity)
    : memory_(capacity + capacity / 8 + kOvershootBytes, capacity >= kHugePagesFrom),
      classes_(StrideFor(Slot::kMaxInlineBytes) / 16 + 1) {}

SlotHeap::~SlotHeap() {
  for (size_t page = 0; page < pages(); ++page) {
    if (pages_[page].stride != StrideFor(Slot::kMaxInlineBytes + 1)) continue;
    for (size_t number = 0; number < SlotsIn(page); ++number) {
      Slot* const slot = SlotAt(page, number);
      if (slot->state != Slot::State::kFree && slot->large()) delete[] slot->data();
    }
  }
}

size_t SlotHeap::StrideFor(size_t size) {
  if (size > Slot::kMaxInlineBytes) size = sizeof(char*);
  const size_t stride = (sizeof(Slot) + size + 15) / 16 * 16;
  // Past 1 KiB, sizes of which equally many fit a page share a class.
  return stride <= 1024 ? stride : kPageBytes / (kPageBytes / stride) / 16 * 16;
}

size_t SlotHeap::Footprint(size_t size) { return StrideFor(size) + LargeBytes(size); }

bool SlotHeap::Interchangeable(size_t had, size_t wanted) {
  return had == wanted || (had <= Slot::kMaxInlineBytes && wanted <= Slot::kMaxInlineBytes &&
                           StrideFor(had) == StrideFor(wanted));
}

size_t SlotHeap::CostOf(size_t size) const {
  return (classes_[StrideFor(size) / 16].free_slots == 0 ? kPageBytes : 0) + LargeBytes(size);
}

Slot* SlotHeap::Allocate(size_t size) {
  const size_t stride = StrideFor(size);
  const SizeClass& size_class = classes_[stride / 16];
  if (size_class.open.empty()) AddPage(stride);
  Slot* const slot = TakeFrom(size_class.open.back());
  *slot = {.size = static_cast<uint32_t>(size), .state = Slot::State::kPresent};
  if (slot->large()) {
    *reinterpret_cast<char**>(slot->inline_data()) = new char[size];
    used_bytes_ += LargeBytes(size);
  }
  return slot;
}

void SlotHeap::Free(Slot* slot) {
  if (slot->large()) {
    delete[] slot->data();
    used_bytes_ -= LargeBytes(slot->size);
  }
  GiveBack(slot);
}

bool SlotHeap::CanVacate(size_t page) const {
  const Page& p = pages_[page];
  return p.live > 0 && classes_[p.stride / 16].free_slots >= kPageBytes / p.stride;
}

Slot* SlotHeap::Move(Slot* slot) {
  const uint32_t from = PageOf(slot);
  const size_t stride = pages_[from].stride;
  const std::vector<uint32_t>& open = classes_[stride / 16].open;
  Slot* const moved = TakeFrom(open.back() != from ? open.back() : open[open.size() - 2]);
  std::memcpy(moved, slot, stride);
  GiveBack(slot);
  return moved;
}

void SlotHeap::ReleaseDownTo(size_t bytes) {
  while (!empty_pages_.empty() && used_bytes_ + empty_pages_.size() * kPageBytes > bytes) {
    memory_.Release(empty_pages_.back() * kPageBytes, kPageBytes);
    released_pages_.push_back(empty_pages_.back());
    empty_pages_.pop_back();
  }
}

uint32_t SlotHeap::PageOf(const Slot* slot) const {
  return static_cast<uint32_t>((reinterpret_cast<const char*>(slot) - base_) / kPageBytes);
}

void SlotHeap::AddPage(size_t stride) {
  std::vector<uint32_t>& spare = empty_pages_.empty() ? released_pages_ : empty_pages_;
  if (spare.empty()) {
    if ((pages_.size() + 1) * kPageBytes > memory_.size()) LogFatal("the row cache has overflowed");
    spare.push_back(static_cast<uint32_t>(pages_.size()));
    pages_.emplace_back();
  }
  const uint32_t page = spare.back();
  spare.pop_back();
  pages_[page].stride = static_cast<uint32_t>(stride);
  classes_[stride / 16].free_slots += kPageBytes / stride;
  used_bytes_ += kPageBytes;
  Open(page);
}

Slot* SlotHeap::TakeFrom(uint32_t page) {
  Page& p = pages_[page];
  Slot* slot = nullptr;
  if (p.first_free != kNone) {
    slot = SlotAt(page, p.first_free);
    p.first_free = static_cast<uint32_t>(slot->id);
  } else {
    slot = SlotAt(page, p.carved++);
  }
  --classes_[p.stride / 16].free_slots;
  if (size_t{++p.live + 1} * p.stride > kPageBytes) Close(page);
  return slot;
}

void SlotHeap::GiveBack(Slot* slot) {
  const uint32_t page = PageOf(slot);
  Page& p = pages_[page];
  SizeClass& size_class = classes_[p.stride / 16];
  slot->state = Slot::State::kFree;
  slot->id = p.first_free;
  p.first_free =
      static_cast<uint32_t>((reinterpret_cast<char*>(slot) - base_) % kPageBytes) / p.stride;
  ++size_class.free_slots;
  if (p.open_index == kNone) Open(page);
  if (--p.live > 0) return;
  Close(page);
  size_class.free_slots -= kPageBytes / p.stride;
  p = {};
  used_bytes_ -= kPageBytes;
  empty_pages_.push_back(page);
  ++pages_emptied_;
}

void SlotHeap::Open(uint32_t page) {
  std::vector<uint32_t>& open = classes_[pages_[page].stride / 16].open;
  pages_[page].open_index = static_cast<uint32_t>(open.size());
  open.push_back(page);
}

void SlotHeap::Close(uint32_t page) {
  std::vector<uint32_t>& open = classes_[pages_[page].stride / 16].open;
  const uint32_t index = pages_[page].open_index;
  open[index] = open.back();
  pages_[open[index]].open_index = index;
  open.pop_back();
  pages_[page].open_index = kNone;
}

}  // namespace rowbank::storage
