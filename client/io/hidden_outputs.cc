#include "client/io/hidden_outputs.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/identity.h"
#include "core/random.h"

namespace rowbank::formats {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kLongestSilence = absl::Hours(24);

// The start of the names that are locked under this boot, or "" if the kernel does not name it.
std::string LockedPrefix() {
  const std::string boot = BootId();
  return boot.empty() ? "" : ".rowbank-" + boot.substr(0, 13) + "-";
}

std::string LockedPath(const std::string& directory) {
  const std::string prefix = LockedPrefix();
  if (prefix.empty()) return NewHiddenPath(directory);
  return absl::StrFormat("%s/%s%016x.part", directory, prefix, RandomId());
}

bool IsAbandoned(const fs::path& path) {
  const File output(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK), path);
  struct stat status = {};
  if (fstat(output.fd(), &status) != 0 || status.st_uid != geteuid()) return false;
  const bool is_free = flock(output.fd(), LOCK_SH | LOCK_NB) == 0;
  if (!is_free && errno == EWOULDBLOCK) return false;
  const std::string prefix = LockedPrefix();
  if (is_free && !prefix.empty() && path.filename().string().starts_with(prefix)) return true;
  return absl::Now() - absl::TimeFromTimespec(status.st_mtim) > kLongestSilence;
}

}  // namespace

std::string NewHiddenPath(const std::string& directory) {
  return absl::StrFormat("%s/.rowbank-%016x.part", directory, RandomId());
}

std::string LockHiddenOutput(const File& output, const std::string& directory) {
  // Some network file systems have no locks.
  return flock(output.fd(), LOCK_EX) == 0 ? LockedPath(directory) : NewHiddenPath(directory);
}

void RemoveAbandonedOutputs(const std::string& directory) {
  std::vector<fs::path> hidden;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (fnmatch(".rowbank-+([-0-9a-f]).part", name.c_str(), FNM_EXTMATCH) == 0) {
      hidden.push_back(entry->path());
    }
  }
  for (const fs::path& path : hidden) {
    // It is moved first, so that a writer that wakes after all fails, and commits no half of it.
    const std::string doomed = LockedPath(directory);
    if (IsAbandoned(path) && std::rename(path.c_str(), doomed.c_str()) == 0) {
      fs::remove_all(doomed, error);
    }
  }
}

}  // namespace rowbank::formats
