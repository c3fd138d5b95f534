// A set of ids that may seem to have a few more than it does.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "core/ids.h"

namespace rowbank::client {

// Has one bit for each id, among at least 64. Immutable, so any thread may use it.
class IdFilter {
 public:
  explicit IdFilter(std::span<const int64_t> ids) : words_(std::bit_ceil(ids.size())) {
    for (const int64_t id : ids) words_[BitOf(id) / 64] |= uint64_t{1} << (BitOf(id) % 64);
  }

  bool MayHave(int64_t id) const { return (words_[BitOf(id) / 64] >> (BitOf(id) % 64) & 1) != 0; }

 private:
  size_t BitOf(int64_t id) const {
    return Mix64(static_cast<uint64_t>(id)) & (words_.size() * 64 - 1);
  }

  std::vector<uint64_t> words_;
};

}  // namespace rowbank::client
