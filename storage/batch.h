// The changes that one log record makes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/buffer.h"
#include "storage/key.h"

namespace rowbank::storage {

// A list of changes that apply together or not at all. Their bytes are laid out as in the log,
// behind room for the record's header, so a value is computed in place and never copied on its way
// to the file.
//
// A derived value is a change like any other, but lies outside the record. The record has an update
// instead, from which the store's UpdateFunction can compute the value again.
class Batch {
 public:
  static constexpr size_t kRecordHeaderBytes = 40;

  enum class Op : uint8_t { kPut = 1, kDelete = 2, kDropTable = 3, kUpdate = 4 };

  // An entry is followed by its value, padded with zeros to a multiple of 8 bytes.
  struct Entry {
    int64_t id;
    uint32_t table;
    uint32_t chunk;
    uint32_t size;
    Kind kind;
    Op op;
    uint16_t unused;

    Key key() const { return {table, kind, id, chunk}; }
    std::string_view value() const { return {reinterpret_cast<const char*>(this + 1), size}; }
  };
  static_assert(sizeof(Entry) == 24);

  static constexpr size_t EntryBytes(size_t value_size) {
    return sizeof(Entry) + (value_size + 7) / 8 * 8;
  }

  // `expected_bytes` is a hint: the sum of EntryBytes() over what will be logged.
  explicit Batch(size_t expected_bytes = 0)
      : logged_{Buffer(kRecordHeaderBytes + expected_bytes), kRecordHeaderBytes} {}

  // Adopts a whole record, as read from the log. DataLoss if its entries do not add up. The values
  // of its updates have yet to be derived.
  static absl::StatusOr<Batch> FromRecord(Buffer record);

  // Adds a value for the caller to fill. The pointer is aligned to 8, and lasts until the next
  // change to the batch.
  char* Put(const Key& key, size_t size) { return Add(Op::kPut, key, size); }
  void Put(const Key& key, std::string_view value) {
    value.copy(Put(key, value.size()), value.size());
  }
  // Removes the entry of the last Put or PutDerived.
  void UndoPut() {
    const uint32_t place = places_.back();
    ((place & kDerived) != 0 ? derived_ : logged_).end = place & ~kDerived;
    places_.pop_back();
  }
  void Delete(const Key& key) { Add(Op::kDelete, key, 0); }
  // Deletes every key of a table. Nothing may be put under that table afterwards.
  void DropTable(uint32_t table) { Add(Op::kDropTable, {.table = table}, 0); }

  // Does as Put for a value that is not logged. Within the room that ReserveDerived has made, the
  // pointer lasts as long as the batch. No other entry of the batch may have the key.
  char* PutDerived(const Key& key, size_t size) {
    places_.push_back(static_cast<uint32_t>(derived_.end) | kDerived);
    return derived_.Add(Op::kPut, key, size);
  }
  // Makes room for more derived entries, whose EntryBytes() add up to `bytes`.
  void ReserveDerived(size_t bytes) { derived_.Reserve(bytes); }
  // The derived entries with their values, one after another.
  std::string_view derived_bytes() const { return {derived_.buffer.data(), derived_.end}; }

  // Adds an update of a table's values for the caller to fill, as Put does.
  char* AddUpdate(uint32_t table, size_t size);
  size_t update_count() const { return updates_.size(); }
  const Entry& update(size_t i) const { return logged_.At(updates_[i]); }

  // These list the changes, which include the derived values and leave out the updates.
  size_t count() const { return places_.size(); }
  const Entry& entry(size_t i) const {
    return ((places_[i] & kDerived) != 0 ? derived_ : logged_).At(places_[i] & ~kDerived);
  }
  size_t change_bytes() const { return logged_.end - update_bytes_ + derived_.end; }

  // Returns the record. The log fills in its first kRecordHeaderBytes.
  char* record() { return logged_.buffer.data(); }
  size_t record_bytes() const { return logged_.end; }
  // A copy of the buffer keeps the record's bytes alive.
  const Buffer& buffer() const { return logged_.buffer; }

 private:
  static constexpr uint32_t kDerived = uint32_t{1} << 31;

  // Entries that lie one after another.
  struct Entries {
    char* Add(Op op, const Key& key, size_t size) {
      const size_t bytes = EntryBytes(size);
      if (end + bytes > buffer.size()) Reserve(bytes);
      char* const at = buffer.data() + end;
      std::memset(at + bytes - 8, 0, 8);
      *reinterpret_cast<Entry*>(at) = {key.id,   key.table, key.chunk, static_cast<uint32_t>(size),
                                       key.kind, op,        0};
      end += bytes;
      return at + sizeof(Entry);
    }
    const Entry& At(size_t offset) const {
      return *reinterpret_cast<const Entry*>(buffer.data() + offset);
    }
    void Reserve(size_t more);

    Buffer buffer = {};
    size_t end = 0;
  };

  char* Add(Op op, const Key& key, size_t size) {
    places_.push_back(static_cast<uint32_t>(logged_.end));
    return logged_.Add(op, key, size);
  }

  Entries logged_;
  Entries derived_;
  std::vector<uint32_t> places_;   // The offset of each change, with kDerived if it is derived.
  std::vector<uint32_t> updates_;  // Their offsets in the record.
  size_t update_bytes_ = 0;
};

}  // namespace rowbank::storage
