// Options for a table's policies, which `create` and `alter` share.
#pragma once

#include "client/cli/support/command_line.h"
#include "client/cli/support/output.h"
#include "rowbank/spec.h"

namespace rowbank::cli {

// Reads a length of time, such as "90s", "10m" or "30d".
absl::StatusOr<int64_t> ParseSeconds(std::string_view text);

// What is typed goes to `typed`, which must outlive the command.
void AddPolicyOptions(Command& command, Alteration& typed);

// These show the policies as `describe` does.
Lines PolicyLines(const TableSpec& spec);
void AddPolicyJson(const TableSpec& spec, Json& json);

}  // namespace rowbank::cli
