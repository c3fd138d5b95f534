// Goes through the elements of an array in the order in which they are stored.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/formats/array.h"

namespace rowbank::formats {

class ArrayItems {
 public:
  // The product of the array's shape must not overflow.
  explicit ArrayItems(const Array& array);

  const Array& array() const { return array_; }

  // Returns the next `count` elements, little-endian. They last until the next call.
  absl::StatusOr<std::string_view> Take(size_t count);
  // An unsigned integer of 2^63 or more keeps its bits.
  absl::StatusOr<int64_t> TakeInteger();

  // Passes over what is left, which has any checksum checked, and refuses bytes after the array.
  absl::Status End();

 private:
  const Array array_;
  Cursor cursor_;
  std::string taken_;
  uint64_t left_ = 1;
};

}  // namespace rowbank::formats
