// Text, line by line.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "client/io/bytes.h"

namespace rowbank::formats {

// Room for the widest row at 128 bytes a value.
inline constexpr size_t kMaxLineBytes = size_t{8} << 20;

// A line ends with LF, CRLF, CR or the file. A copy goes on from the same place.
class Lines {
 public:
  // Drops a byte-order mark, and turns UTF-16 into UTF-8. Any other bytes are left as they are.
  static absl::StatusOr<Lines> Open(std::shared_ptr<Source> source);

  // Whether there was another.
  absl::StatusOr<bool> Next();

  // These two last until Next.
  std::string_view text() const { return cursor_.ahead().substr(0, size_); }
  std::string_view ending() const { return cursor_.ahead().substr(size_, ending_size_); }
  // From 1.
  int64_t number() const { return number_; }

 private:
  explicit Lines(Cursor cursor) : cursor_(std::move(cursor)) {}

  Cursor cursor_;
  size_t size_ = 0;
  size_t ending_size_ = 0;
  int64_t number_ = 0;
};

// `status` with "line N: " before its message.
absl::Status AtLine(int64_t line, const absl::Status& status);

}  // namespace rowbank::formats
