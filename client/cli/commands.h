// The CLI's groups of commands, each in a file of its own.
#pragma once

#include "client/cli/command_line.h"
#include "client/cli/context.h"

namespace rowbank::cli {

void AddTableCommands(Command& program, Context& context);   // create, tables, describe, drop
void AddRowCommands(Command& program, Context& context);     // get
void AddServerCommands(Command& program, Context& context);  // ping
void AddBenchCommand(Command& program, Context& context);

}  // namespace rowbank::cli
