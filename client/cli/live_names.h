// The names of a cluster's tables and snapshots, for completion and for suggestions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/support/syntax.h"

namespace rowbank::cli {

// What a value that the help calls `value` may be: a table for "TABLE", and a snapshot for
// "SNAPSHOT" or "LATER". Nothing for any other, or if the server does not answer at once.
std::vector<std::string> LiveNames(const std::string& server, std::string_view value);

// "; did you mean 'users'?", if the error is about such a name that the command was given.
std::string SuggestName(const std::string& server, const CommandSyntax& command,
                        const absl::Status& error);

}  // namespace rowbank::cli
