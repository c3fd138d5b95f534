#include "net/secrets.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"

namespace rowbank::net {
namespace {

constexpr size_t kLargestFile = size_t{4} << 20;
constexpr size_t kLongestToken = 1024;

absl::Status Unreadable(const char* cause) {
  return absl::InvalidArgumentError(std::string("cannot read the file: ") + cause);
}

}  // namespace

bool IsPipe(const std::string& path) {
  struct stat file = {};
  return stat(path.c_str(), &file) == 0 && S_ISFIFO(file.st_mode);
}

absl::StatusOr<std::string> ReadSecretFile(const std::string& path, bool once) {
  if (!once && IsPipe(path)) return Unreadable("it is a pipe, and has to be read many times");
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return Unreadable(std::strerror(errno));
  const absl::Cleanup closer = [fd] { close(fd); };
  std::string text;
  std::array<char, 4096> block = {};
  while (text.size() <= kLargestFile) {
    const ssize_t size = read(fd, block.data(), block.size());
    if (size == 0) return text;
    if (size < 0 && errno != EINTR) return Unreadable(std::strerror(errno));
    if (size > 0) text.append(block.data(), size);
  }
  return Unreadable("it is too large");
}

absl::Status CheckTokenText(std::string_view token) {
  const bool printable = std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; });
  if (printable && !token.empty() && token.size() <= kLongestToken) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a token is one word of 1 to 1024 printable ASCII characters, without spaces");
}

}  // namespace rowbank::net
