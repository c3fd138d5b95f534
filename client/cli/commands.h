// The CLI's groups of commands, each in a file of its own.
#pragma once

#include <span>

#include "client/cli/support/command_line.h"
#include "client/cli/support/context.h"
#include "client/cli/support/output.h"
#include "rowbank/inspection.h"

namespace rowbank::cli {

void AddTableCommands(Command& program, Context& context);    // create, tables, describe, rename
void AddRowCommands(Command& program, Context& context);      // get
void AddInspectCommands(Command& program, Context& context);  // stats, nearest
void AddClusterCommands(Command& program, Context& context);  // cluster, ping
void AddDropCommand(Command& program, Context& context);
void AddSearchCommand(Command& program, Context& context);
void AddNamespaceCommands(Command& program, Context& context);
void AddTopCommand(Command& program, Context& context);
void AddVerifyCommand(Command& program, Context& context);
void AddPolicyCommands(Command& program, Context& context);  // alter, sweep
void AddBenchCommand(Command& program, Context& context);
void AddSnapshotCommands(Command& program, Context& context);  // snapshot, backup, restore
void AddSnapshotRestoreCommand(Command& snapshot, Context& context);
void AddBackupRestoreCommand(Command& program, Context& context);
void AddTransferCommands(Command& program, Context& context);  // import, export
void AddCompletionCommand(Command& program, Context& context);

// If the arguments are a completion script's question, answers it and returns true.
bool AnswerShell(const Command& program, const Context& context, std::span<char* const> arguments);

// Implements `get --state`.
absl::Status PrintRowStates(const Context& context, const Table& table,
                            std::span<const std::string> words);

// Asks before a table's rows are lost. `verb` is "Drop", say.
absl::Status ConfirmTableLoss(const Bank& bank, const std::string& verb, const std::string& name);
// Implements `drop PATTERN`. `scope` follows the things dropped in messages, as "in namespace 'a'".
absl::Status DropMatching(const Context& context, const Bank& bank, const std::string& pattern,
                          const std::string& scope, DropOptions options, bool yes);

// Adds --table, which may be repeated.
void AddTableOption(Command& command, std::vector<std::string>& tables);

absl::StatusOr<Metric> ParseMetric(std::string_view text);
// Returns a score as `nearest` shows it.
std::string ScoreText(Metric metric, double score);

// These show tables as the command `tables` does.
Json TablesJson(const std::vector<TableInfo>& tables);
void PrintTables(const std::vector<TableInfo>& tables);

}  // namespace rowbank::cli
