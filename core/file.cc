#include "core/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank {

absl::Status FileError(const char* verb, const std::string& path) {
  const int error = errno;
  const std::string message = absl::StrFormat("cannot %s %s: %s", verb, Printable(path),
                                              std::generic_category().message(error));
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) {
    return absl::ResourceExhaustedError(message);
  }
  return error == ENOENT ? absl::NotFoundError(message) : absl::FailedPreconditionError(message);
}

absl::StatusOr<File> File::Open(std::string path, int flags) {
  // Without O_NONBLOCK, a pipe in a file's place would hang the open.
  const int fd = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, S_IRUSR | S_IWUSR);
  if (fd < 0) return FileError("open", path);
  File file(fd, std::move(path));
  struct stat status = {};
  if (fstat(fd, &status) != 0) return FileError("examine", file.path_);
  if (!S_ISREG(status.st_mode) && (flags & O_DIRECTORY) == 0) {
    return absl::DataLossError(Printable(file.path_) + " is not a plain file");
  }
  file.size_ = status.st_size;
  return file;
}

File::File(File&& other) noexcept
    : fd_(std::exchange(other.fd_, -1)),
      path_(std::move(other.path_)),
      interrupted_(std::move(other.interrupted_)),
      size_(other.size_),
      position_(other.position_) {}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

absl::Status File::CheckInterrupted() const {
  return interrupted_ && interrupted_() ? absl::CancelledError("interrupted") : absl::OkStatus();
}

absl::Status File::Await(int16_t event) const {
  constexpr int kMilliseconds = 100;
  pollfd waited = {.fd = fd_, .events = event};
  do {
    RB_RETURN_IF_ERROR(CheckInterrupted());
  } while (poll(&waited, 1, kMilliseconds) <= 0);
  return absl::OkStatus();
}

absl::StatusOr<size_t> File::ReadAt(uint64_t offset, std::span<char> out) const {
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

absl::Status File::WriteAt(uint64_t offset, std::string_view bytes) const {
  RB_RETURN_IF_ERROR(CheckInterrupted());
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fd_, &bytes[done], bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) return FileError("write", path_);
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::Status File::Read(void* out, size_t size) {
  RB_ASSIGN_OR_RETURN(const size_t count, ReadAt(position_, {static_cast<char*>(out), size}));
  position_ += count;
  return count == size ? absl::OkStatus() : absl::DataLossError(Printable(path_) + " is cut short");
}

absl::Status File::Write(std::string_view bytes) {
  return WriteAt(std::exchange(position_, position_ + bytes.size()), bytes);
}

absl::StatusOr<size_t> File::ReadPipe(std::span<char> out) const {
  while (true) {
    RB_RETURN_IF_ERROR(Await(POLLIN));
    const ssize_t count = read(fd_, out.data(), out.size());
    if (count >= 0) return count;
    if (errno != EINTR && errno != EAGAIN) return FileError("read", path_);
  }
}

absl::Status File::WritePipe(std::string_view bytes) const {
  while (!bytes.empty()) {
    RB_RETURN_IF_ERROR(Await(POLLOUT));
    // A pipe that has room takes this much without blocking.
    const ssize_t count = write(fd_, bytes.data(), std::min<size_t>(bytes.size(), PIPE_BUF));
    if (count < 0 && errno != EINTR && errno != EAGAIN) return FileError("write", path_);
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status File::Sync() { return fsync(fd_) == 0 ? absl::OkStatus() : FileError("sync", path_); }

// Some network file systems have no locks.
bool File::TryLock() { return flock(fd_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

}  // namespace rowbank
