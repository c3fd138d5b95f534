// Options for a table's policies, which `create` and `alter` share.
#pragma once

#include "client/cli/support/command_line.h"
#include "client/cli/support/output.h"
#include "rowbank/spec.h"

namespace rowbank::cli {

// What is typed goes to `typed`, which must outlive the command.
void AddPolicyOptions(Command& command, Alteration& typed);

// These show the policies as `describe` does.
Lines PolicyLines(const TableSpec& spec);
void AddPolicyJson(const TableSpec& spec, Json& json);

}  // namespace rowbank::cli
