// Damaging a server's files.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

namespace rowbank::test {

inline void Flip(const std::string& path, size_t offset, int bit = 0) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
  file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 1 << bit));
}

// The largest file of a directory whose name has `part`.
inline std::string Largest(const std::string& directory, const std::string& part = ".sst") {
  std::pair<uintmax_t, std::string> largest;
  for (const auto& file : std::filesystem::directory_iterator(directory)) {
    if (file.path().filename().string().find(part) == std::string::npos) continue;
    largest = std::max(largest, {file.file_size(), file.path()});
  }
  return largest.second;
}

}  // namespace rowbank::test
