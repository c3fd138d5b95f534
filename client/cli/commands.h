// The CLI's groups of commands, each in a file of its own.
#pragma once

#include <span>

#include "client/cli/support/command_line.h"
#include "client/cli/support/context.h"
#include "client/cli/support/output.h"

namespace rowbank::cli {

void AddTableCommands(Command& program, Context& context);    // create, tables, describe, drop
void AddRowCommands(Command& program, Context& context);      // get
void AddInspectCommands(Command& program, Context& context);  // stats, nearest
void AddClusterCommands(Command& program, Context& context);  // cluster, ping
void AddTopCommand(Command& program, Context& context);
void AddVerifyCommand(Command& program, Context& context);
void AddPolicyCommands(Command& program, Context& context);  // alter, sweep
void AddBenchCommand(Command& program, Context& context);
void AddSnapshotCommands(Command& program, Context& context);  // snapshot, backup, restore
void AddTransferCommands(Command& program, Context& context);  // import, export
void AddCompletionCommand(Command& program, Context& context);

// If the arguments are a completion script's question, answers it and returns true.
bool AnswerShell(const Command& program, const Context& context, std::span<char* const> arguments);

// Implements `get --state`.
absl::Status PrintRowStates(const Context& context, const Table& table,
                            std::span<const std::string> words);

// These show tables as the command `tables` does.
Json TablesJson(const std::vector<TableInfo>& tables);
void PrintTables(const std::vector<TableInfo>& tables);

}  // namespace rowbank::cli
