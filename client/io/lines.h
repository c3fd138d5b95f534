// Reads text line by line.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "client/io/bytes.h"

namespace rowbank::formats {

// This leaves room for the widest row, at 128 bytes a value.
inline constexpr size_t kMaxLineBytes = size_t{8} << 20;

// Goes through the lines of a source. A line ends with LF, CRLF, CR or the end of the file. A copy
// continues from the same line, independently of the original.
class Lines {
 public:
  // Converts the text to UTF-8 from the encoding of its byte-order mark, or else from `encoding`.
  // With neither, the bytes are left as they are. The mark itself is dropped.
  static absl::StatusOr<Lines> Open(std::shared_ptr<Source> source, std::string_view encoding);

  // Moves to the next line, and returns whether there is one.
  absl::StatusOr<bool> Next();
  // Returns up to `size` bytes of what follows the current line. Earlier views become invalid.
  absl::StatusOr<std::string_view> Following(size_t size);
  // Refuses a NUL byte in the current line, unless the encoding is known. UTF-16 is full of them.
  absl::Status CheckNoNul() const;

  // The current line and its line break. The views are valid until the next call of Next.
  std::string_view text() const { return cursor_.ahead().substr(0, size_); }
  std::string_view ending() const { return cursor_.ahead().substr(size_, ending_size_); }
  // Lines are numbered from 1.
  int64_t number() const { return number_; }

 private:
  Lines(Cursor cursor, bool has_encoding)
      : cursor_(std::move(cursor)), has_encoding_(has_encoding) {}

  Cursor cursor_;
  bool has_encoding_;
  size_t size_ = 0;
  size_t ending_size_ = 0;
  int64_t number_ = 0;
};

// Returns `status` with "line N: " before its message.
absl::Status AtLine(int64_t line, const absl::Status& status);

}  // namespace rowbank::formats
