#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "core/log.h"

namespace rowbank::test {

// A new directory, removed with all that it holds.
class TempDir {
 public:
  TempDir() : path_(std::filesystem::temp_directory_path() / "rowbank-test-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) LogFatal("cannot make " + path_);
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace rowbank::test
