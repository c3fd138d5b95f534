// The names of the formats, and the endings of their files.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rowbank/transfer.h"

namespace rowbank::formats {

// Returns "npy, npz, ...", for messages.
std::string FormatNames();
// Returns ".npy, .npz, ...", for messages.
std::string KnownEndings();

bool EndsAsGzip(std::string_view path);
// Returns the format that the path's ending stands for, ignoring any ".gz". Case is ignored.
std::optional<FileFormat> FormatOfPath(std::string_view path);

}  // namespace rowbank::formats
