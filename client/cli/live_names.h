// The names of a cluster's tables and snapshots, for completion and for suggestions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/support/command_line.h"

namespace rowbank::cli {

// Returns the tables if `value` is "TABLE", and the snapshots if it is "SNAPSHOT" or "LATER".
// Returns nothing for any other value, or if the server does not answer at once.
std::vector<std::string> LiveNames(const std::string& server, const std::string& namespace_name,
                                   std::string_view value);

// Returns "; did you mean 'users'?" if the error is that a name on the command line was not found.
std::string SuggestName(const std::string& server, const std::string& namespace_name,
                        const Command& command, const absl::Status& error);

}  // namespace rowbank::cli
