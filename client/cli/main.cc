#include "client/cli/commands.h"
#include "client/cli/live_names.h"

int main(int argc, char** argv) {
  namespace cli = rowbank::cli;
  cli::Context context;
  cli::Program program("rowbank", "Manage the embedding tables of a Rowbank cluster.",
                       "  rowbank create users --dim 64 --optimizer adagrad --lr 0.05\n"
                       "  rowbank tables --server 127.0.0.1:7420\n"
                       "  rowbank get users 7 42 --json\n"
                       "  rowbank help create");
  context.AddOptions(program);
  cli::AddTableCommands(program, context);
  cli::AddDropCommand(program, context);
  cli::AddPolicyCommands(program, context);
  cli::AddRowCommands(program, context);
  cli::AddInspectCommands(program, context);
  cli::AddSearchCommand(program, context);
  cli::AddTransferCommands(program, context);
  cli::AddSnapshotCommands(program, context);
  cli::AddNamespaceCommands(program, context);
  cli::AddTopCommand(program, context);
  cli::AddClusterCommands(program, context);
  cli::AddVerifyCommand(program, context);
  cli::AddBenchCommand(program, context);
  cli::AddCompletionCommand(program, context);
  if (cli::AnswerShell(program, context, {argv, argv + argc})) return 0;
  return program.Run(argc, argv, [&](const cli::Command& command, const absl::Status& error) {
    return cli::SuggestName(context.server(), context.namespace_name(), command, error);
  });
}
