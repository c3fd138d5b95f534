#include "storage/row_cache.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <utility>

#include "core/kill_point.h"

namespace rowbank::storage {
namespace {

// A value that is read once starts cold and goes first, so a scan cannot flush the hot ones.
constexpr uint8_t kMaxHeat = 3;

std::optional<std::string_view> ValueOf(const Slot& slot) {
  return slot.state == Slot::State::kPresent ? std::optional(slot.value()) : std::nullopt;
}

void SetValue(Slot& slot, bool present, std::string_view value) {
  slot.state = present ? Slot::State::kPresent : Slot::State::kAbsent;
  slot.size = static_cast<uint32_t>(value.size());
  value.copy(slot.data(), value.size());
}

}  // namespace

RowCache::RowCache(size_t capacity, size_t most)
    : most_(std::min(std::max(capacity, most), SlotHeap::kMaxCapacity)),
      capacity_(std::min(capacity, most_)),
      heap_(most_),
      hints_(std::clamp<size_t>(std::bit_floor(capacity_ >> 11), 512, 16'384)) {}

Slot* RowCache::Find(const Key& key, uint32_t hash) const {
  const uint32_t handle =
      index_.Find(hash, [&](uint32_t candidate) { return heap_.At(candidate)->key() == key; });
  return handle == SlotIndex::kNotFound ? nullptr : heap_.At(handle);
}

template <typename KeyAt, typename Use>
void RowCache::Pipeline(size_t count, KeyAt key_at, size_t value_bytes, Use use) {
  std::array<uint32_t, kPrefetchBlock> hashes;
  std::array<Hint*, kPrefetchBlock> hints;
  std::array<Slot*, kPrefetchBlock> guesses;
  Key last = {.kind = Kind::kCheckpoint};
  size_t next_hint = 0;
  for (size_t start = 0; start < count; start += kPrefetchBlock) {
    const size_t size = std::min(kPrefetchBlock, count - start);
    // A handle is the start of a slot only until its page is cut up anew.
    const uint64_t layout = heap_.pages_emptied();
    if (std::exchange(hints_layout_, layout) != layout) std::ranges::fill(hints_, Hint());
    for (size_t i = 0; i < size; ++i) {
      const Key key = key_at(start + i);
      hashes[i] = HashOf(key);
      if (key.table != last.table || key.kind != last.kind) next_hint = hashes[i];
      last = key;
      hints[i] = &hints_[next_hint++ & (hints_.size() - 1)];
    }
    for (size_t i = 0; i < size; ++i) {
      if (hints[i]->hash != hashes[i]) index_.Prefetch(hashes[i]);
    }
    for (size_t i = 0; i < size; ++i) {
      if (hints[i]->hash != hashes[i]) {
        *hints[i] = {hashes[i], index_.Find(hashes[i], [](uint32_t) { return true; })};
      }
      guesses[i] =
          hints[i]->handle == SlotIndex::kNotFound ? &no_slot_ : heap_.At(hints[i]->handle);
    }
    WalkSlots(std::span(guesses.data(), size), value_bytes, [&](size_t i) {
      const Key key = key_at(start + i);
      Slot* slot = guesses[i];
      if (layout != heap_.pages_emptied() || slot->state == Slot::State::kFree || slot->retired ||
          slot->key() != key) {
        slot = Find(key, hashes[i]);
        hints[i]->handle = slot != nullptr ? heap_.HandleOf(slot) : SlotIndex::kNotFound;
      }
      use(start + i, hashes[i], slot);
    });
  }
}

void RowCache::Read(std::span<const Key> keys, size_t bytes_wanted, ValueVisitor visit,
                    std::vector<uint32_t>& misses) {
  const auto key_at = [&](size_t i) { return keys[i]; };
  Pipeline(keys.size(), key_at, bytes_wanted, [&](size_t i, uint32_t, Slot* slot) {
    if (slot != nullptr) {
      if (slot->heat < kMaxHeat) ++slot->heat;
      visit(i, ValueOf(*slot));
    } else if (HasAllOf(keys[i].table)) {
      visit(i, std::nullopt);
    } else {
      misses.push_back(static_cast<uint32_t>(i));
    }
  });
}

void RowCache::Peek(std::span<const Key> keys, ValueVisitor visit,
                    std::vector<uint32_t>& misses) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (const Slot* const slot = Find(keys[i], HashOf(keys[i]))) {
      visit(i, ValueOf(*slot));
    } else if (HasAllOf(keys[i].table)) {
      visit(i, std::nullopt);
    } else {
      misses.push_back(static_cast<uint32_t>(i));
    }
  }
}

// It goes by the index, since a write may move a value to a slot that has been passed.
void RowCache::Walk(CacheWalk& walk, absl::FunctionRef<void(const Slot&)> visit) const {
  constexpr size_t kBytesAtOnce = size_t{128} << 10;
  if (walk.next > 0 && walk.buckets != index_.buckets()) {
    walk.state = CacheWalk::State::kRehashed;
    return;
  }
  walk.buckets = index_.buckets();
  walk.saw_all &= HasAllOf(walk.table);
  const size_t homes = std::min({kBytesAtOnce / (walk.bytes_wanted + 1) + 1, SlotIndex::kMostHomes,
                                 walk.buckets - walk.next});
  std::vector<const Slot*> slots;
  slots.reserve(homes);
  index_.ForHomes(walk.next, homes,
                  [&](uint32_t handle) { Prefetch(slots.emplace_back(heap_.At(handle))); });
  std::erase_if(slots, [&](const Slot* slot) {
    return slot->table != walk.table || slot->kind != walk.kind ||
           (walk.only_unwritten && IsClean(*slot));
  });
  WalkSlots(std::span(slots), walk.bytes_wanted, [&](size_t i) { visit(*slots[i]); });
  walk.next += homes;
  if (walk.next == walk.buckets) walk.state = CacheWalk::State::kDone;
}

Slot* RowCache::Insert(const Key& key, uint32_t hash, size_t size) {
  Slot* const slot = heap_.Allocate(size);
  slot->id = key.id;
  slot->table = key.table;
  slot->chunk = key.chunk;
  slot->kind = key.kind;
  index_.Insert(hash, heap_.HandleOf(slot));
  return slot;
}

bool RowCache::Fill(const Key& key, std::optional<std::string_view> value) {
  const uint32_t hash = HashOf(key);
  const size_t size = value ? value->size() : 0;
  if (Find(key, hash) != nullptr) return true;
  if (!MakeRoom(size)) return false;
  SetValue(*Insert(key, hash, size), value.has_value(), value.value_or(""));
  return true;
}

std::optional<size_t> RowCache::MarkDirtyBelow(uint64_t ticket, size_t page) {
  constexpr size_t kPagesAtOnce = 32;
  constexpr size_t kAhead = 16;
  for (const size_t end = std::min(page + kPagesAtOnce, heap_.pages()); page < end; ++page) {
    const size_t count = heap_.SlotsIn(page);
    for (size_t number = 0; number < count; ++number) {
      if (number + kAhead < count) Prefetch(heap_.SlotAt(page, number + kAhead));
      Slot* const slot = heap_.SlotAt(page, number);
      if (slot->ticket < ticket && slot->state == Slot::State::kPresent && IsClean(*slot)) {
        MarkDirty(slot);
      }
    }
  }
  return page < heap_.pages() ? std::optional(page) : std::nullopt;
}

size_t RowCache::SetCapacity(size_t capacity) {
  capacity_ = std::min(capacity, most_);
  MakeRoom(std::nullopt);
  return capacity_;
}

void RowCache::Charge(ptrdiff_t bytes) {
  charged_bytes_ += bytes;
  MakeRoom(std::nullopt);
}

size_t RowCache::OverheadBytes() const {
  return charged_bytes_ + index_.bytes() + sizeof(Hint) * hints_.size() +
         sizeof(void*) * (dirty_.slots.capacity() + frozen_.slots.capacity() + retired_.capacity() +
                          (sealed_ ? sealed_->values.slots.capacity() : 0));
}

size_t RowCache::DirtyLimit() const {
  // The rest is left to clean values, so that the clock always finds one soon.
  return std::max<size_t>(1, (capacity_ - std::min(capacity_, OverheadBytes())) / 8 * 7);
}

double RowCache::dirty_share() const {
  return static_cast<double>(dirty_bytes_ + frozen_bytes_) / static_cast<double>(DirtyLimit());
}

// Dirty values are in nobody's way while memory is free. Leaving them to the log's pace then writes
// a row once for more of its updates.
double RowCache::pressure() const {
  constexpr double kRoomy = 0.75;
  constexpr double kCrowded = 0.9;
  const double used = static_cast<double>(used_bytes()) / static_cast<double>(capacity_ + 1);
  return dirty_share() * std::clamp((used - kRoomy) / (kCrowded - kRoomy), 0.0, 1.0);
}

bool RowCache::HasRoomFor(const Batch& batch) const {
  const size_t pinned = dirty_bytes_ + frozen_bytes_;
  const size_t wanted = batch.change_bytes() + batch.count() * 16;
  return pinned == 0 || (!exhausted_ && pinned + wanted <= DirtyLimit());
}

void RowCache::Apply(const Batch& batch) {
  if (batch.count() == 0) return;
  const auto key_at = [&](size_t i) { return batch.entry(i).key(); };
  Pipeline(batch.count(), key_at, batch.entry(0).size, [&](size_t i, uint32_t hash, Slot* slot) {
    const Batch::Entry& entry = batch.entry(i);
    entry.op == Batch::Op::kDropTable ? DropTable(entry.table) : Write(entry, hash, slot);
  });
}

void RowCache::Write(const Batch::Entry& entry, uint32_t hash, Slot* slot) {
  if (slot == nullptr || IsFrozen(*slot) || !SlotHeap::Interchangeable(slot->size, entry.size)) {
    const uint8_t heat = slot != nullptr ? slot->heat : 0;
    if (slot != nullptr) Remove(slot);
    MakeRoom(entry.size);
    slot = Insert(entry.key(), hash, entry.size);
    slot->heat = heat;
  }
  SetValue(*slot, entry.op == Batch::Op::kPut, entry.value());
  dirty_.has_deletes |= entry.op == Batch::Op::kDelete;
  if (!IsDirty(*slot)) MarkDirty(slot);
}

void RowCache::MarkDirty(Slot* slot) {
  slot->ticket = next_ticket();
  dirty_.slots.push_back(slot);
  dirty_bytes_ += SlotHeap::Footprint(slot->size);
}

void RowCache::Remove(Slot* slot) {
  index_.Erase(HashOf(slot->key()), heap_.HandleOf(slot));
  if (IsFrozen(*slot)) {
    slot->retired = true;
    retired_.push_back(slot);
    return;
  }
  if (IsDirty(*slot)) {
    dirty_.slots[slot->ticket - first_dirty_ticket_] = nullptr;
    dirty_bytes_ -= SlotHeap::Footprint(slot->size);
  }
  heap_.Free(slot);
}

void RowCache::DropTable(uint32_t table) {
  for (size_t page = 0; page < heap_.pages(); ++page) {
    for (size_t number = 0; number < heap_.SlotsIn(page); ++number) {
      Slot* const slot = heap_.SlotAt(page, number);
      if (slot->state != Slot::State::kFree && slot->table == table && !slot->retired) Remove(slot);
    }
  }
  dirty_.dropped_tables.push_back(table);
  complete_tables_.erase(table);
  ++layout_version_;
  exhausted_ = false;
  index_.Shrink();
  heap_.ReleaseDownTo(0);
}

void RowCache::Seal() {
  sealed_ = {std::exchange(dirty_, {}), first_dirty_ticket_, std::exchange(dirty_bytes_, 0)};
  sealed_->values.stay_cached = !std::exchange(evicted_, false);
  first_dirty_ticket_ += sealed_->values.slots.size();
  frozen_bytes_ += sealed_->bytes;
}

const RowCache::Frozen& RowCache::Freeze() {
  if (!sealed_) Seal();
  frozen_ = std::move(sealed_->values);
  sealed_.reset();
  return frozen_;
}

void RowCache::MarkDirtyAgain(const Frozen& values) {
  dirty_.has_deletes |= values.has_deletes;
  for (Slot* const slot : values.slots) {
    if (slot != nullptr && !slot->retired) MarkDirty(slot);
  }
  dirty_.dropped_tables.insert(dirty_.dropped_tables.end(), values.dropped_tables.begin(),
                               values.dropped_tables.end());
}

// Without this, a stream of deletes would fill the cache with tombstones.
void RowCache::ForgetDeletes(const Frozen& written) {
  // Until one of the two holds, the store may be filling the cache from an older scan.
  if (!written.has_deletes || !(complete_ || has_evicted())) return;
  if (!complete_) ++layout_version_;
  for (Slot* const slot : written.slots) {
    if (slot != nullptr && !slot->retired && slot->state == Slot::State::kAbsent) Remove(slot);
  }
}

void RowCache::Thaw(bool written) {
  if (!written) {
    MarkDirtyAgain(frozen_);
    if (sealed_) MarkDirtyAgain(sealed_->values);
    sealed_.reset();
  }
  first_frozen_ticket_ = sealed_ ? sealed_->first_ticket : first_dirty_ticket_;
  if (written) written_ticket_ = first_frozen_ticket_;
  if (written) ForgetDeletes(frozen_);
  for (Slot* const slot : std::exchange(retired_, {})) {
    IsFrozen(*slot) ? retired_.push_back(slot) : heap_.Free(slot);
  }
  frozen_ = {};
  frozen_bytes_ = sealed_ ? sealed_->bytes : 0;
  exhausted_ = false;
  index_.Shrink();
  MakeRoom(std::nullopt);
}

std::vector<Slot*> RowCache::Unwritten(const Key& first) const {
  std::vector<Slot*> found;
  for (const Frozen* changes : {&dirty_, &frozen_, sealed_ ? &sealed_->values : nullptr}) {
    if (changes == nullptr) continue;
    std::ranges::copy_if(changes->slots, std::back_inserter(found), [&](const Slot* slot) {
      return slot != nullptr && !slot->retired && slot->table == first.table &&
             slot->kind == first.kind && slot->key() >= first;
    });
  }
  return found;
}

bool RowCache::MakeRoom(std::optional<size_t> size) {
  const auto cost = [&] { return OverheadBytes() + (size ? heap_.CostOf(*size) : 0); };
  // By then every clean slot has cooled and gone, and every page has had its turn to be vacated.
  const uint64_t last_lap = laps_ + kMaxHeat + 3;
  while (heap_.used_bytes() + cost() > capacity_) {
    if (exhausted_ || laps_ == last_lap) {
      exhausted_ = dirty_bytes_ + frozen_bytes_ > 0;
      return false;
    }
    Tick();
  }
  // Empty pages stay resident for reuse, unless their memory is wanted outside the pages.
  const bool large = size && *size > Slot::kMaxInlineBytes;
  heap_.ReleaseDownTo(capacity_ - (large ? cost() : OverheadBytes()));
  return true;
}

void RowCache::Tick() {
  if (hand_page_ >= heap_.pages()) {
    hand_page_ = 0;
    ++laps_;
    return;
  }
  if (hand_slot_ >= heap_.SlotsIn(hand_page_)) {
    Vacate(hand_page_++);
    hand_slot_ = 0;
    return;
  }
  Slot* const slot = heap_.SlotAt(hand_page_, hand_slot_++);
  if (slot->state == Slot::State::kFree || !IsClean(*slot)) return;
  if (slot->heat > 0) {
    --slot->heat;
    return;
  }
  if (slot->state == Slot::State::kPresent) {
    complete_tables_.erase(slot->table);
    complete_ = false;
  }
  ++layout_version_;
  KillPoint("eviction.chosen");
  ++evictions_;
  evicted_ = true;
  Remove(slot);
}

// Evictions leave holes in the pages of one size class. When those add up to a page, this empties
// one into them, so that memory can pass to the class that is short of it.
void RowCache::Vacate(size_t page) {
  if (!heap_.CanVacate(page)) return;
  for (size_t number = 0; number < heap_.SlotsIn(page); ++number) {
    const Slot& slot = *heap_.SlotAt(page, number);
    if (slot.state != Slot::State::kFree && IsFrozen(slot)) return;
  }
  for (size_t number = 0; number < heap_.SlotsIn(page); ++number) {
    Slot* const slot = heap_.SlotAt(page, number);
    if (slot->state == Slot::State::kFree) continue;
    const uint32_t handle = heap_.HandleOf(slot);
    Slot* const moved = heap_.Move(slot);
    ++layout_version_;
    index_.Replace(HashOf(moved->key()), handle, heap_.HandleOf(moved));
    if (IsDirty(*moved)) dirty_.slots[moved->ticket - first_dirty_ticket_] = moved;
  }
}

}  // namespace rowbank::storage
