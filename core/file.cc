#include "core/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/strings/str_format.h"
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
  const int fd = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666);
  if (fd < 0) return FileError("open", path);
  File file(std::move(path), fd);
  struct stat status = {};
  if (fstat(fd, &status) != 0) return FileError("examine", file.path_);
  if (!S_ISREG(status.st_mode) && (flags & O_DIRECTORY) == 0) {
    return absl::DataLossError(Printable(file.path_) + " is not a plain file");
  }
  file.size_ = status.st_size;
  return file;
}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

absl::Status File::Read(void* out, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = read(fd_, static_cast<char*>(out) + done, size - done);
    if (count == 0) return absl::DataLossError(Printable(path_) + " is cut short");
    if (count < 0 && errno != EINTR) return FileError("read", path_);
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::Status File::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return FileError("write", path_);
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status File::Sync() { return fsync(fd_) == 0 ? absl::OkStatus() : FileError("sync", path_); }

// Some network file systems have no locks.
bool File::TryLock() { return flock(fd_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

}  // namespace rowbank
