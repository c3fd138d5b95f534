// The keys of a table whose rows are named by strings. See docs/guides/keys.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rowbank {

inline constexpr size_t kMaxKeyBytes = 16'384;

// The id of a key's row: the 64-bit XXH3 of its bytes. It is part of the data format.
int64_t KeyId(std::string_view key);

// A list of keys, which may repeat, with their ids. A key is any bytes. The list copies and hashes
// each once, so use the same one for a lookup and its push.
class Keys {
 public:
  Keys() = default;
  Keys(std::initializer_list<std::string_view> keys) {
    for (const std::string_view key : keys) Add(key);
  }

  void Add(std::string_view key) {
    ids_.push_back(KeyId(key));
    ends_.push_back(bytes_.append(key).size());
  }
  void clear() {
    ids_.clear();
    ends_.clear();
    bytes_.clear();
  }

  size_t size() const { return ids_.size(); }
  bool empty() const { return ids_.empty(); }
  // The size of all the keys together.
  size_t total_bytes() const { return bytes_.size(); }

  // These views are valid until the list changes.
  std::string_view operator[](size_t i) const {
    const size_t start = i == 0 ? 0 : ends_[i - 1];
    return {bytes_.data() + start, ends_[i] - start};
  }
  std::span<const int64_t> ids() const { return ids_; }

 private:
  std::vector<int64_t> ids_;
  std::vector<size_t> ends_;  // Where each key ends in bytes_.
  std::string bytes_;
};

}  // namespace rowbank
