// Reads a text file, and splits text into words.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace rowbank::skipgram {

inline constexpr size_t kMaxTextBytes = size_t{512} << 20;

struct TextFile {
  std::string text;  // Its lines end with '\n'.
  bool cut_short = false;
};

// Reads the first `max_bytes` of a file, which may be gzipped. It must be UTF-8, except that a
// dictd dictionary may have stray bytes. A terminal's escape sequences and overstrikes are removed.
absl::StatusOr<TextFile> ReadTextFile(const std::string& path, size_t max_bytes = kMaxTextBytes);

// Calls `visit` with each word of some UTF-8, in lower case. A word is a run of letters and digits
// that has a letter, and may have apostrophes inside.
void ForEachWord(std::string_view text, const std::function<void(const std::string&)>& visit);

}  // namespace rowbank::skipgram
