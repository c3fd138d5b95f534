#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

namespace rowbank::test {

// `count` ids in a row.
inline std::vector<int64_t> Range(int64_t first, size_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

}  // namespace rowbank::test
