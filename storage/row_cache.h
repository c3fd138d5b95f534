// A shard's write-back cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "storage/batch.h"
#include "storage/key.h"
#include "storage/slot_heap.h"
#include "storage/slot_index.h"

namespace rowbank::storage {

// Receives the index of a key, and its value, aligned to 8 bytes, or nullopt if it has none.
using ValueVisitor = absl::FunctionRef<void(size_t, std::optional<std::string_view>)>;

// A cursor over the cached keys of one table and kind. Writes may come between its steps.
struct CacheWalk {
  uint32_t table = 0;
  Kind kind = Kind::kRow;
  size_t bytes_wanted = 0;  // How much of each value the visitor reads.
  bool only_unwritten = false;

  // A key that stays cached is visited exactly once, unless the walk ends as kRehashed.
  enum class State { kUnderWay, kDone, kRehashed };
  State state = State::kUnderWay;
  bool saw_all = true;  // The cache has had every value of the table so far.
  size_t buckets = 0;
  size_t next = 0;
};

// Holds the values that are used most, and every value that the database does not have yet.
//
//   clean --Apply--> dirty --Freeze--> frozen --Thaw(written)--> clean
//                      ^------------------+------Thaw(not written)
//
// Only clean slots are evicted. A frozen slot neither changes nor moves, so a checkpoint reads it
// without a lock; a write to its key goes to a new slot. Every method needs the store's lock.
class RowCache {
 public:
  // Everything that changed before a Freeze.
  struct Frozen {
    std::vector<Slot*> slots;  // In no order. Some are null.
    std::vector<uint32_t> dropped_tables;
    bool has_deletes = false;
    bool stay_cached = false;  // A hint, set if nothing was evicted since the last Freeze.
  };

  // SetCapacity can later raise the capacity up to `most`.
  explicit RowCache(size_t capacity, size_t most = 0);

  // Visits the keys whose value, or lack of one, is known, and appends the indexes of the others
  // to `misses`. `bytes_wanted` is how much of each value the visitor reads.
  void Read(std::span<const Key> keys, size_t bytes_wanted, ValueVisitor visit,
            std::vector<uint32_t>& misses);

  // Reads like Read, but does not mark the values as recently used.
  void Peek(std::span<const Key> keys, ValueVisitor visit, std::vector<uint32_t>& misses) const;
  // Advances the walk by a few keys, also without marking them as used.
  void Walk(CacheWalk& walk, absl::FunctionRef<void(const Slot&)> visit) const;

  // Remembers what the database holds for a key that missed. Returns false if that would take the
  // place of a dirty value, so a miss never waits for the disk.
  bool Fill(const Key& key, std::optional<std::string_view> value);

  // Whether dirty values leave room for the batch. With none of them, any batch has room.
  bool HasRoomFor(const Batch& batch) const;
  // Cannot fail. Without room it overshoots the capacity until the next Thaw.
  void Apply(const Batch& batch);

  // Evicts what no longer fits. Returns the new capacity, which may be less than requested.
  size_t SetCapacity(size_t capacity);
  // Counts memory that others hold against the capacity. A negative number returns it.
  void Charge(ptrdiff_t bytes);

  // Declares that the database has nothing of a new table. Until one of its values is evicted, a
  // key that is not cached is then known to be absent.
  void NoteEmpty(uint32_t table) { complete_tables_.insert(table); }
  // Declares that every value of the store is cached, which holds until one is evicted.
  void NoteComplete() { complete_ = true; }
  bool is_complete() const { return complete_; }
  bool HasAllOf(uint32_t table) const { return complete_ || complete_tables_.contains(table); }
  bool has_evicted() const { return evictions_ > 0; }
  uint64_t evictions() const { return evictions_; }
  // Rises whenever a slot is evicted, moved or dropped.
  uint64_t layout_version() const { return layout_version_; }

  // A ticket is a sequence number. A slot gets the next one whenever it turns dirty, and a slot
  // that was filled from the database has ticket 0.
  uint64_t next_ticket() const { return first_dirty_ticket_ + dirty_.slots.size(); }
  // Every value that has ever been frozen has a lower ticket than this.
  uint64_t first_dirty_ticket() const { return first_dirty_ticket_; }
  // Every value that was dirty when this was the next ticket has been written since, or replaced.
  uint64_t written_ticket() const { return written_ticket_; }
  // Makes the clean values with tickets below `ticket` dirty, in some pages from `page` on. Returns
  // the page to go on from, or nullopt at the end. It may miss a slot if layout_version() rises.
  std::optional<size_t> MarkDirtyBelow(uint64_t ticket, size_t page);

  // Freezes the dirty values in constant time. Any thread may read the result until Thaw.
  const Frozen& Freeze();
  void Thaw(bool written);
  // Freezes the dirty values now, even during a checkpoint, and makes the next Freeze return
  // exactly those. A Thaw(false) before then undoes it. Only one seal may be pending.
  void Seal();

  // The dirty and frozen slots from `first` on that share its table and kind, in no order.
  std::vector<Slot*> Unwritten(const Key& first) const;

  bool has_dirty_values() const { return dirty_bytes_ > 0; }
  bool has_dirty_drop() const { return !dirty_.dropped_tables.empty(); }
  size_t used_bytes() const { return heap_.used_bytes() + OverheadBytes(); }
  // The share of the room for dirty values that they take. It is about 1 when writes must wait.
  double dirty_share() const;
  // How urgently the dirty values need a checkpoint, from 0 to dirty_share().
  double pressure() const;

 private:
  bool IsClean(const Slot& slot) const { return slot.ticket < first_frozen_ticket_; }
  bool IsDirty(const Slot& slot) const { return slot.ticket >= first_dirty_ticket_; }
  bool IsFrozen(const Slot& slot) const { return !IsClean(slot) && !IsDirty(slot); }
  size_t OverheadBytes() const;
  size_t DirtyLimit() const;

  // Calls `use` with each index, the hash of its key, and its prefetched slot or null.
  template <typename KeyAt, typename Use>
  void Pipeline(size_t count, KeyAt key_at, size_t value_bytes, Use use);
  Slot* Find(const Key& key, uint32_t hash) const;
  Slot* Insert(const Key& key, uint32_t hash, size_t size);
  void Write(const Batch::Entry& entry, uint32_t hash, Slot* slot);
  void MarkDirty(Slot* slot);
  // Makes frozen values dirty again.
  void MarkDirtyAgain(const Frozen& values);
  // Frees the slots of deletes that have been written.
  void ForgetDeletes(const Frozen& written);
  void Remove(Slot* slot);
  void DropTable(uint32_t table);

  // Evicts until a value of `size` bytes, or with nullopt nothing more, fits the capacity.
  bool MakeRoom(std::optional<size_t> size);
  // Moves the clock's hand on by one slot, or to the next page.
  void Tick();
  void Vacate(size_t page);

  const size_t most_;
  size_t capacity_;
  size_t charged_bytes_ = 0;
  SlotHeap heap_;
  SlotIndex index_;
  absl::flat_hash_set<uint32_t> complete_tables_;
  bool complete_ = false;
  uint64_t evictions_ = 0;
  uint64_t layout_version_ = 0;
  uint64_t written_ticket_ = 0;

  // A lookup, its push and that push's commit go through the same keys in the same order. The first
  // notes where it found them, at a place given by its first key, and the others skip the index.
  struct Hint {
    uint32_t hash = 0;
    uint32_t handle = SlotIndex::kNotFound;
  };
  std::vector<Hint> hints_;
  uint64_t hints_layout_ = 0;
  Slot no_slot_ = {};  // Free, so it matches no key.

  // A slot that turns dirty draws the next ticket, which is also its place in dirty_.
  uint64_t first_frozen_ticket_ = 1;
  uint64_t first_dirty_ticket_ = 1;
  Frozen dirty_;
  Frozen frozen_;
  std::vector<Slot*> retired_;
  size_t dirty_bytes_ = 0;
  size_t frozen_bytes_ = 0;  // Includes the bytes of sealed_.
  struct Sealed {
    Frozen values;
    uint64_t first_ticket;
    size_t bytes;
  };
  std::optional<Sealed> sealed_;

  size_t hand_page_ = 0;
  size_t hand_slot_ = 0;
  uint64_t laps_ = 0;
  bool evicted_ = false;    // Something has been evicted since the last Freeze.
  bool exhausted_ = false;  // Nothing more can be evicted before the next Thaw.
};

}  // namespace rowbank::storage
