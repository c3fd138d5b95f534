#include "client/io/descriptor.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "core/file.h"
#include "core/status.h"

namespace rowbank::formats {

using FileError;

Descriptor::~Descriptor() { close(fd_); }

absl::Status Descriptor::CheckInterrupted() const {
  return interrupted_ && interrupted_() ? absl::CancelledError("interrupted") : absl::OkStatus();
}

absl::Status Descriptor::Await(short event) const {
  constexpr int kMilliseconds = 100;
  pollfd waited = {.fd = fd_, .events = event};
  do {
    RB_RETURN_IF_ERROR(CheckInterrupted());
  } while (poll(&waited, 1, kMilliseconds) <= 0);
  return absl::OkStatus();
}

absl::StatusOr<size_t> Descriptor::ReadAt(uint64_t offset, std::span<char> out) const {
  RB_RETURN_IF_ERROR(CheckInterrupted());
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = pread(fd_, &out[done], out.size() - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return FileError("read", path_);
    if (count > 0) done += count;
  }
  return done;
}

absl::Status Descriptor::WriteAt(uint64_t offset, std::string_view bytes) const {
  RB_RETURN_IF_ERROR(CheckInterrupted());
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fd_, &bytes[done], bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) return FileError("write", path_);
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> Descriptor::ReadNext(std::span<char> out) const {
  while (true) {
    RB_RETURN_IF_ERROR(Await(POLLIN));
    const ssize_t count = read(fd_, out.data(), out.size());
    if (count >= 0) return count;
    if (errno != EINTR && errno != EAGAIN) return FileError("read", path_);
  }
}

absl::Status Descriptor::WriteNext(std::string_view bytes) const {
  while (!bytes.empty()) {
    RB_RETURN_IF_ERROR(Await(POLLOUT));
    // A pipe that has room takes this much without blocking.
    const ssize_t count = write(fd_, bytes.data(), std::min<size_t>(bytes.size(), PIPE_BUF));
    if (count < 0 && errno != EINTR && errno != EAGAIN) return FileError("write", path_);
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

}  // namespace rowbank::formats
