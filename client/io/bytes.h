// The sources and sinks of bytes that file formats read and write. No object of client/io/ or
// client/formats/ may be used by more than one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"

namespace rowbank::formats {

// How much is read or written at a time.
inline constexpr size_t kChunkSize = size_t{256} << 10;

// Returns the error for a malformed file, or for rows that a format cannot hold.
template <typename... Args>
absl::Status Fault(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// Bytes that can be read at any offset.
class Source {
 public:
  virtual ~Source() = default;

  // Fills `out`, unless the bytes end first, and returns how many it got.
  virtual absl::StatusOr<size_t> Read(uint64_t offset, std::span<char> out) = 0;
  // An upper bound on the size, against which the counts in a file's header are checked.
  virtual uint64_t max_size() const = 0;
  // Whether random access is cheap. If not, going back decodes everything again from the start.
  virtual bool seeks() const { return true; }
  // An open file that has just these bytes, if there is one.
  virtual std::optional<int> descriptor() const { return std::nullopt; }

  // Fails if the bytes end first.
  absl::Status ReadExactly(uint64_t offset, std::span<char> out);
  // Returns up to `size` bytes.
  absl::StatusOr<std::string> Peek(uint64_t offset, size_t size);
};

// `bytes` must outlive the result.
std::shared_ptr<Source> MemorySource(std::string_view bytes);

// A source that can only produce its bytes in order, such as a decompressor.
class DecodedSource : public Source {
 public:
  absl::StatusOr<size_t> Read(uint64_t offset, std::span<char> out) final;
  bool seeks() const final { return false; }

 private:
  // Goes back to the start. It is also called before the first Decode.
  virtual absl::Status Restart() = 0;
  // Gives at least one byte, unless none is left.
  virtual absl::StatusOr<size_t> Decode(std::span<char> out) = 0;

  std::optional<uint64_t> position_;  // Unset at first, and after an error.
};

// Reads a source in order from some offset, and buffers the bytes ahead of its position.
class Cursor {
 public:
  explicit Cursor(std::shared_ptr<Source> source, uint64_t offset = 0)
      : source_(std::move(source)), next_(offset) {}

  // The view is valid until the next call of More or Need.
  std::string_view ahead() const { return std::string_view(buffer_).substr(start_); }
  void Skip(size_t size) { start_ += size; }
  uint64_t offset() const { return next_ - ahead().size(); }

  // Makes ahead() longer, and returns whether it could.
  absl::StatusOr<bool> More();
  // Makes ahead() at least this long, and returns false if the source ends first.
  absl::StatusOr<bool> Need(size_t size);

 private:
  std::shared_ptr<Source> source_;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t next_;
  size_t step_ = 4096;  // It grows, so that a look at the start of a file costs little.
};

// Takes bytes in order.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual absl::Status Write(std::string_view bytes) = 0;
  // Whether Overwrite works.
  virtual bool seeks() const { return false; }
  // Replaces bytes that have been written.
  virtual absl::Status Overwrite(uint64_t offset, std::string_view bytes);

  // Writes and clears `pending` if it has grown to a chunk.
  absl::Status WriteIfFull(std::string& pending);
};

template <typename T>
std::span<char> AsChars(std::span<T> items) {
  return {reinterpret_cast<char*>(items.data()), items.size_bytes()};
}

template <typename T>
std::string_view AsText(std::span<T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

}  // namespace rowbank::formats
