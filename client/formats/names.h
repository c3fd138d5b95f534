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

// Returns "comma", "tab" and so on, or else the character itself.
std::string NameOfDelimiter(char delimiter);

bool EndsAsGzip(std::string_view path);
// Returns the format that the path's ending stands for, ignoring any ".gz". Case is ignored.
std::optional<FileFormat> FormatOfPath(std::string_view path);

}  // namespace rowbank::formats
