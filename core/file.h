// An open file on the client's machine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace rowbank {

// Returns the error for `errno` after a failed attempt to `verb` the path. A full disk is
// ResourceExhausted, a missing path is NotFound, and anything else is FailedPrecondition.
absl::Status FileError(const char* verb, const std::string& path);

// Owns a file descriptor. Its errors name the path. Only one thread may use it at a time.
class File {
 public:
  // Opens a plain file or, with O_DIRECTORY, a directory. `flags` are those of open(2). A file
  // that it creates is for its owner alone.
  static absl::StatusOr<File> Open(std::string path, int flags);

  // Takes over `fd`. Reads and writes fail with Cancelled once `interrupted` returns true.
  File(int fd, std::string path, std::function<bool()> interrupted = {})
      : fd_(fd), path_(std::move(path)), interrupted_(std::move(interrupted)) {}
  File(File&& other) noexcept;
  ~File();

  int fd() const { return fd_; }
  const std::string& path() const { return path_; }
  // The size that Open found.
  uint64_t size() const { return size_; }

  // Fills `out` unless the file ends first, and returns the number of bytes read.
  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> out) const;
  absl::Status WriteAt(uint64_t offset, std::string_view bytes) const;

  // These go through the file from its start. Read returns DataLoss if the file ends first.
  absl::Status Read(void* out, size_t size);
  absl::Status Write(std::string_view bytes);

  // These need no offsets, so they work on a pipe. ReadPipe returns zero only at the end.
  absl::StatusOr<size_t> ReadPipe(std::span<char> out) const;
  absl::Status WritePipe(std::string_view bytes) const;

  // Waits for one of poll(2)'s events.
  absl::Status Await(int16_t event) const;

  absl::Status Sync();
  // Returns whether it got the file's lock, which is then held until the file is closed.
  bool TryLock();

 private:
  absl::Status CheckInterrupted() const;

  int fd_;
  std::string path_;
  std::function<bool()> interrupted_;
  uint64_t size_ = 0;
  uint64_t position_ = 0;  // Where Read and Write continue.
};

}  // namespace rowbank
