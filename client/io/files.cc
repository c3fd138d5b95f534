#include "client/io/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "client/io/hidden_outputs.h"
#include "core/file.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kWriteBackBytes = uint64_t{16} << 20;

absl::Status CheckPath(const std::string& path) {
  if (!path.empty() && path.find('\0') == std::string::npos) return absl::OkStatus();
  return Fault("a path cannot be empty, or have a NUL in it");
}

std::string LinkTo(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

}  // namespace

absl::StatusOr<std::shared_ptr<InputFile>> InputFile::Open(const std::string& path,
                                                           const Scratch& scratch) {
  RB_RETURN_IF_ERROR(CheckPath(path));
  const int fd = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                             : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return FileError("open", path);
  auto input = std::make_shared<InputFile>();
  const File& file = input->file_.emplace(fd, path, scratch.interrupted);
  struct stat status = {};
  if (fstat(fd, &status) != 0) return FileError("examine", path);
  input->size_ = status.st_size;
  // A script may have read some of the standard input, which is then taken from there on.
  if (S_ISREG(status.st_mode) && lseek(fd, 0, SEEK_CUR) <= 0) return input;
  // Such as /dev/zero, which would fill the disk.
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
    return Fault("the input is a terminal or a device, and not a file or a pipe");
  }
  SpillFile& spill = input->piped_.emplace(scratch);
  std::string chunk(kChunkSize, '\0');
  for (size_t count = 1; count > 0;) {
    RB_ASSIGN_OR_RETURN(count, file.ReadPipe(chunk));
    RB_RETURN_IF_ERROR(spill.Write(std::string_view(chunk).substr(0, count)));
  }
  input->size_ = spill.size();
  return input;
}

absl::StatusOr<size_t> InputFile::Read(uint64_t offset, std::span<char> out) {
  RB_ASSIGN_OR_RETURN(const size_t count,
                      piped_ ? piped_->Read(offset, out) : file_->ReadAt(offset, out));
  position_ = offset + count;
  return count;
}

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path,
                                                               const Interrupted& interrupted,
                                                               mode_t mode) {
  RB_RETURN_IF_ERROR(CheckPath(path));
  auto output = std::make_unique<OutputFile>();
  output->path_ = path;
  const bool standard = path == "-" || path == "/dev/stdout";
  struct stat status = {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (standard || (exists && !S_ISREG(status.st_mode))) {
    const int fd = standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                            : open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0) return FileError("open", path);
    output->file_.emplace(fd, standard ? "the standard output" : path, interrupted);
    if (isatty(fd) != 0) return Fault("the output is a terminal: send it to a file or a pipe");
    return output;
  }
  if (exists) {
    if (access(path.c_str(), W_OK) != 0) return FileError("replace", path);
    // A link stays, and what it points to is replaced.
    std::error_code error;
    if (const fs::path target = fs::canonical(path, error); !error) output->path_ = target;
  }
  if (exists) mode = status.st_mode & 0777;
  RB_RETURN_IF_ERROR(output->OpenHidden(mode, interrupted));
  if (exists) fchmod(output->file_->fd(), mode);  // The umask does not apply.
  return output;
}

absl::Status OutputFile::OpenHidden(mode_t mode, const Interrupted& interrupted) {
  directory_ = fs::path(path_).parent_path();
  if (directory_.empty()) directory_ = ".";
  int fd = open(directory_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (fd >= 0 && access(LinkTo(fd).c_str(), F_OK) != 0) close(std::exchange(fd, -1));
  if (fd < 0) {
    hidden_path_ = NewHiddenPath(directory_);
    fd = open(hidden_path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (fd < 0) return FileError("create", path_);
    hidden_exists_ = true;
  }
  const std::string locked = LockHiddenOutput(file_.emplace(fd, path_, interrupted), directory_);
  if (hidden_exists_ && std::rename(hidden_path_.c_str(), locked.c_str()) != 0) {
    return FileError("create", path_);
  }
  hidden_path_ = locked;
  return absl::OkStatus();
}

OutputFile::~OutputFile() {
  if (hidden_exists_) unlink(hidden_path_.c_str());
}

absl::Status OutputFile::Write(std::string_view bytes) {
  RB_RETURN_IF_ERROR(seeks() ? file_->WriteAt(size_, bytes) : file_->WritePipe(bytes));
  size_ += bytes.size();
  // So that the disk works meanwhile, and Sync has little left to wait for.
  if (seeks() && size_ - handed_to_disk_ >= kWriteBackBytes) {
    sync_file_range(file_->fd(), handed_to_disk_, size_ - handed_to_disk_, SYNC_FILE_RANGE_WRITE);
    // The pages that it has written serve again, and leave a server's files in the page cache.
    posix_fadvise(file_->fd(), 0, static_cast<off_t>(size_), POSIX_FADV_DONTNEED);
    handed_to_disk_ = size_;
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Overwrite(uint64_t offset, std::string_view bytes) {
  return file_->WriteAt(offset, bytes);
}

std::optional<uint64_t> OutputFile::FreeBytes() const {
  struct statvfs status = {};
  if (!seeks() || fstatvfs(file_->fd(), &status) != 0 || status.f_blocks == 0) return std::nullopt;
  return uint64_t{status.f_bfree} * status.f_frsize;
}

absl::Status OutputFile::Sync() { return seeks() ? file_->Sync() : absl::OkStatus(); }

absl::Status OutputFile::Commit() {
  if (!seeks()) return absl::OkStatus();
  if (!hidden_exists_ && linkat(AT_FDCWD, LinkTo(file_->fd()).c_str(), AT_FDCWD,
                                hidden_path_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    return FileError("create", path_);
  }
  hidden_exists_ = true;
  if (std::rename(hidden_path_.c_str(), path_.c_str()) != 0) return FileError("create", path_);
  hidden_exists_ = false;
  SyncDirectory(directory_);
  return absl::OkStatus();
}

absl::Status OutputFile::RemoveOld() {
  if (!seeks()) return absl::OkStatus();
  if (unlink(path_.c_str()) != 0 && errno != ENOENT) return FileError("replace", path_);
  SyncDirectory(directory_);
  return absl::OkStatus();
}

void SyncDirectory(const std::string& path) {
  if (auto directory = File::Open(path, O_RDONLY | O_DIRECTORY); directory.ok()) {
    directory->Sync().IgnoreError();
  }
}

}  // namespace rowbank::formats
