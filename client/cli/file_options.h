// The options that the commands which read or write files of vectors share.
#pragma once

#include <optional>

#include "client/cli/support/command_line.h"
#include "rowbank/transfer.h"

namespace rowbank::cli {

inline constexpr char kReadingGroup[] = "For a file that leaves something open";

void AddFormatOption(Command& command, const char* by_default, std::optional<FileFormat>& target);
// Adds the options that say where a file has its keys and values, and how its text is written.
void AddReadingOptions(Command& command, ImportOptions& options);

ArrowCommand ArrowCommandFromEnvironment();

}  // namespace rowbank::cli
