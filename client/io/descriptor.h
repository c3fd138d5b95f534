// An open file, whose long work can be interrupted.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace rowbank::formats {

// May be empty.
using Interrupted = std::function<bool()>;

// It owns `fd`. Errors name `path`, and are Cancelled once `interrupted` returns true.
class Descriptor {
 public:
  Descriptor(int fd, std::string path, Interrupted interrupted)
      : fd_(fd), path_(std::move(path)), interrupted_(std::move(interrupted)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int fd() const { return fd_; }

  // As Source::Read.
  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> out) const;
  absl::Status WriteAt(uint64_t offset, std::string_view bytes) const;

  // These are for a pipe. The first gives at least one byte, unless none is left.
  absl::StatusOr<size_t> ReadNext(std::span<char> out) const;
  absl::Status WriteNext(std::string_view bytes) const;

 private:
  absl::Status CheckInterrupted() const;
  absl::Status Await(short event) const;

  const int fd_;
  const std::string path_;
  const Interrupted interrupted_;
};

}  // namespace rowbank::formats
