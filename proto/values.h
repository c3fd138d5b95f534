// Pages of a table's stored values, as they travel and as they lie in a backup. What a value means
// is left to the server. Part of the data format: see docs/internals/formats.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace rowbank::wire {

// A page ends once it has this many bytes, and no value has more.
inline constexpr size_t kPageBytes = size_t{1} << 20;
inline constexpr size_t kValueHeaderBytes = 16;
inline constexpr size_t kMaxPageBytes = 2 * kPageBytes + kValueHeaderBytes;

struct ValueKey {
  uint8_t kind = 0;
  int64_t id = 0;
  uint32_t chunk = 0;

  // True of one value of each row. Kind 6 holds a sparse row's columns, and 9 a string key.
  bool begins_row() const { return chunk == 0 && kind != 6 && kind != 9; }
};

struct Value {
  ValueKey key;
  std::string_view bytes;
};

// `value` has at most kPageBytes.
void AppendValue(const Value& value, std::string& page);

// The values point into `page`, at multiples of 8 bytes. InvalidArgument if they do not add up.
absl::StatusOr<std::vector<Value>> ParseValues(std::string_view page);

}  // namespace rowbank::wire
