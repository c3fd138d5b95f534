// What formats are called, and what their files are.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rowbank/transfer.h"

namespace rowbank::formats {

// "npy, npz, ...".
std::string FormatNames();
// ".npy, .npz, ...".
std::string KnownEndings();

bool EndsAsGzip(std::string_view path);
// What the path's ending says, before any ".gz". Case is ignored.
std::optional<FileFormat> FormatOfPath(std::string_view path);

}  // namespace rowbank::formats
