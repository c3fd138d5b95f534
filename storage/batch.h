// The changes that one log record makes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/buffer.h"
#include "storage/key.h"

namespace rowbank::storage {

// A list of changes that apply together or not at all. They hold resulting values, so applying
// them needs no knowledge of what they mean. The bytes are laid out as in the log, behind room for
// the record's header, so a value is computed in place and never copied on its way to the file.
class Batch {
 public:
  static constexpr size_t kRecordHeaderBytes = 40;

  enum class Op : uint8_t { kPut = 1, kDelete = 2, kDropTable = 3 };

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

  // `expected_bytes` is a hint: the sum of EntryBytes() over what will be added.
  explicit Batch(size_t expected_bytes = 0) : buffer_(kRecordHeaderBytes + expected_bytes) {}

  // Adopts a whole record, as read from the log. DataLoss if its entries do not add up.
  static absl::StatusOr<Batch> FromRecord(Buffer record);

  // Adds a value for the caller to fill. The pointer is aligned to 8, and lasts until the next
  // change to the batch.
  char* Put(const Key& key, size_t size) { return Add(Op::kPut, key, size); }
  void Put(const Key& key, std::string_view value) {
    value.copy(Put(key, value.size()), value.size());
  }
  // Removes the entry of the last Put.
  void UndoPut() {
    end_ = offsets_.back();
    offsets_.pop_back();
  }
  void Delete(const Key& key) { Add(Op::kDelete, key, 0); }
  // Deletes every key of a table. Nothing may be put under that table afterwards.
  void DropTable(uint32_t table) { Add(Op::kDropTable, {.table = table}, 0); }

  size_t count() const { return offsets_.size(); }
  const Entry& entry(size_t i) const {
    return *reinterpret_cast<const Entry*>(buffer_.data() + offsets_[i]);
  }

  // Returns the record. The log fills in its first kRecordHeaderBytes.
  char* record() { return buffer_.data(); }
  size_t record_bytes() const { return end_; }
  // A copy of the buffer keeps the record's bytes alive.
  const Buffer& buffer() const { return buffer_; }

 private:
  char* Add(Op op, const Key& key, size_t size) {
    const size_t bytes = EntryBytes(size);
    if (end_ + bytes > buffer_.size()) Grow(end_ + bytes);
    char* const at = buffer_.data() + end_;
    std::memset(at + bytes - 8, 0, 8);
    *reinterpret_cast<Entry*>(at) = {key.id,   key.table, key.chunk, static_cast<uint32_t>(size),
                                     key.kind, op,        0};
    offsets_.push_back(static_cast<uint32_t>(end_));
    end_ += bytes;
    return at + sizeof(Entry);
  }
  void Grow(size_t bytes);

  Buffer buffer_;
  size_t end_ = kRecordHeaderBytes;
  std::vector<uint32_t> offsets_;  // Where each entry starts in the buffer.
};

}  // namespace rowbank::storage
