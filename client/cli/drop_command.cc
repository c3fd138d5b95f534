// The command `drop`.
#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "core/pattern.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

struct DropArguments {
  std::string name;
  DropOptions options;
  bool yes = false;
};

// Returns a line for each.
std::string ListOf(const Dropped& dropped) {
  Lines lines;
  for (const std::string& name : dropped.tables) lines.push_back({"  table", name});
  for (const std::string& name : dropped.snapshots) lines.push_back({"  snapshot", name});
  return FormatColumns(lines, "l");
}

std::string CountsOf(const Dropped& dropped, bool with_snapshots) {
  const std::string tables = Counted(std::ssize(dropped.tables), "table");
  return with_snapshots ? tables + " and " + Counted(std::ssize(dropped.snapshots), "snapshot")
                        : tables;
}

absl::Status DropOne(const Context& context, const Bank& bank, const DropArguments& given) {
  if (!given.yes) RB_RETURN_IF_ERROR(ConfirmTableLoss(bank, "Drop", given.name));
  RB_RETURN_IF_ERROR(bank.DropTable(given.name));
  if (context.json()) {
    PrintJson({{"name", given.name}, {"dropped", true}});
  } else {
    absl::PrintF("Dropped table %s.\n", Quoted(given.name));
  }
  return absl::OkStatus();
}

absl::Status Drop(const Context& context, const DropArguments& given) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  // A table may have a name that looks like a pattern, and is then the one that is meant.
  bool is_name = !HasWildcard(given.name);
  if (!is_name) {
    RB_ASSIGN_OR_RETURN(const std::vector<TableInfo> tables, bank.ListTables());
    is_name = std::ranges::any_of(
        tables, [&](const TableInfo& one) { return one.spec.name == given.name; });
  }
  if (is_name && !given.options.snapshots && !given.options.dry_run)
    return DropOne(context, bank, given);
  return DropMatching(context, bank, is_name ? EscapedForPattern(given.name) : given.name,
                      "matching " + Quoted(given.name), given.options, given.yes);
}

}  // namespace

absl::Status ConfirmTableLoss(const Bank& bank, const std::string& verb, const std::string& name) {
  RB_ASSIGN_OR_RETURN(const Table table, bank.OpenTable(name));
  RB_ASSIGN_OR_RETURN(const TableInfo info, table.Describe());
  const std::string what = "table " + Quoted(name);
  return Confirm(absl::AsciiStrToLower(verb) + " " + what,
                 absl::StrFormat("%s %s and lose its %s stored rows?", verb, what,
                                 WithCommas(info.rows_stored)),
                 what + " is kept");
}

absl::Status DropMatching(const Context& context, const Bank& bank, const std::string& pattern,
                          const std::string& scope, DropOptions options, bool yes) {
  const bool dry_run = std::exchange(options.dry_run, true);
  RB_ASSIGN_OR_RETURN(Dropped dropped, bank.DropTables(pattern, options));
  if (dropped.tables.empty() && dropped.snapshots.empty()) {
    return absl::NotFoundError(absl::StrFormat(
        "there is no %s %s", options.snapshots ? "table or snapshot" : "table", scope));
  }
  if (!dry_run) {
    const std::string what = CountsOf(dropped, options.snapshots) + " " + scope;
    if (!yes) {
      RB_RETURN_IF_ERROR(Confirm("drop " + what,
                                 ListOf(dropped) + "Drop " + what + ", with all rows?",
                                 "nothing is dropped"));
    }
    options.dry_run = false;
    options.only = dropped;
    RB_ASSIGN_OR_RETURN(dropped, bank.DropTables(pattern, options));
  }
  if (context.json()) {
    PrintJson(
        {{"tables", dropped.tables}, {"snapshots", dropped.snapshots}, {"dropped", !dry_run}});
  } else {
    absl::PrintF("%s %s:\n%s", dry_run ? "Would drop" : "Dropped",
                 CountsOf(dropped, options.snapshots), ListOf(dropped));
  }
  return absl::OkStatus();
}

void AddDropCommand(Command& program, Context& context) {
  const auto given = std::make_shared<DropArguments>();
  Command& drop = context.AddCommand(program, "drop", "Remove tables and all of their rows",
                                     "  rowbank drop users\n"
                                     "  rowbank drop users --yes\n"
                                     "  rowbank drop 'run7/*' --snapshots --dry-run");
  drop.Add("TABLE", "A table's name, or a pattern with * or ?", Text(given->name)).Required();
  drop.AddFlag("--snapshots", "Also the snapshots whose names match, or whose tables all do",
               given->options.snapshots);
  drop.AddFlag("--dry-run", "Only list them", given->options.dry_run);
  drop.AddFlag("-y,--yes", "Do not ask first", given->yes);
  drop.SetAction([&context, given] { return Drop(context, *given); });
}

}  // namespace rowbank::cli
