// A file on the client's machine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace rowbank {

// For `errno` after a failed attempt to `verb` the path. A full disk is ResourceExhausted, a path
// that is not there NotFound, and most else FailedPrecondition.
absl::Status FileError(const char* verb, const std::string& path);

// Errors name the path. For one thread.
class File {
 public:
  // `flags` are those of open(2). Refuses what is neither a plain file nor, with O_DIRECTORY, one.
  static absl::StatusOr<File> Open(std::string path, int flags);

  File(File&& other) noexcept
      : path_(std::move(other.path_)), fd_(std::exchange(other.fd_, -1)), size_(other.size_) {}
  ~File();

  const std::string& path() const { return path_; }
  // When it was opened.
  uint64_t size() const { return size_; }

  // DataLoss if the file ends first.
  absl::Status Read(void* out, size_t size);
  absl::Status Write(std::string_view bytes);
  absl::Status Sync();
  // Whether it got the file's lock, which it then holds until it is closed.
  bool TryLock();

 private:
  File(std::string path, int fd) : path_(std::move(path)), fd_(fd) {}

  std::string path_;
  int fd_;
  uint64_t size_ = 0;
};

}  // namespace rowbank
