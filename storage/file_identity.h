// Tells whether a path still leads to the file that it once did.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <string>
#include <utility>

namespace rowbank::storage {

// The caller keeps the file open, since a new file may take the inode of one that is gone.
// The object is immutable.
class FileIdentity {
 public:
  explicit FileIdentity(std::string path) : path_(std::move(path)) {
    struct stat about = {};
    if (stat(path_.c_str(), &about) == 0) inode_ = {about.st_dev, about.st_ino};
  }

  // Whether the file, or a directory above it, has been removed, moved or replaced.
  bool IsGone() const {
    struct stat about = {};
    if (stat(path_.c_str(), &about) == 0) return inode_ != std::pair(about.st_dev, about.st_ino);
    return errno == ENOENT || errno == ENOTDIR || errno == ESTALE;
  }

 private:
  std::string path_;
  std::pair<dev_t, ino_t> inode_;
};

}  // namespace rowbank::storage
