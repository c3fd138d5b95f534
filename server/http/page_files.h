// The files of page/, which the build puts into the program.
#pragma once

#include <span>
#include <string_view>

namespace rowbank::server {

struct PageFile {
  std::string_view path;
  const char* type;
  std::string_view content;
};

std::span<const PageFile> PageFiles();

}  // namespace rowbank::server
