// The commands `snapshot restore` and `restore`.
#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/support/interrupt.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

struct RestoreArguments {
  bool from_backup = false;
  std::string source;  // A snapshot's name, or a backup's directory.
  std::vector<std::string> tables;
  std::string new_name;
  bool yes = false;
};

std::string ScopeOf(const Bank& bank) {
  return bank.namespace_name() == kDefaultNamespace
             ? ""
             : " in namespace " + Quoted(bank.namespace_name());
}

// Asks before any table is replaced.
absl::Status ConfirmRestore(const Bank& bank, const std::vector<TableInfo>& source,
                            const RestoreArguments& given) {
  std::vector<std::string> targets;
  for (const TableInfo& table : source) {
    if (!given.tables.empty() && std::ranges::count(given.tables, table.spec.name) == 0) continue;
    targets.push_back(given.new_name.empty() ? table.spec.name : given.new_name);
  }
  RB_ASSIGN_OR_RETURN(const std::vector<TableInfo> live, bank.ListTables());
  std::vector<std::string> replaced;
  int64_t rows = 0;
  for (const TableInfo& table : live) {
    if (std::ranges::count(targets, table.spec.name) == 0) continue;
    replaced.push_back(table.spec.name);
    rows += table.rows_stored;
  }
  if (replaced.empty()) return absl::OkStatus();
  const std::string what =
      (replaced.size() == 1 ? "table " : "tables ") + QuotedList(replaced) + ScopeOf(bank);
  return Confirm("replace " + what,
                 absl::StrFormat("Replace %s, with %s now stored?", what, Counted(rows, "row")),
                 "nothing was restored");
}

// Prints the restored tables unless JSON is wanted, and returns them as that.
absl::StatusOr<Json> RestoreInto(const Context& context, const Bank& bank,
                                 const RestoreArguments& given) {
  RestoreOptions options = {.progress = ShowProgress("Rows restored")};
  for (const std::string& table : given.tables) options.tables.push_back({table, given.new_name});
  RB_ASSIGN_OR_RETURN(const std::vector<Table> restored,
                      given.from_backup
                          ? bank.RestoreBackup(given.source, options, Interruptible())
                          : bank.RestoreSnapshot(given.source, options, Interruptible()));
  options = {};
  RB_ASSIGN_OR_RETURN(std::vector<TableInfo> tables, bank.ListTables());
  std::erase_if(tables, [&](const TableInfo& info) {
    return std::ranges::count(restored, info.id, &Table::id) == 0;
  });
  if (!context.json()) {
    absl::PrintF("Restored %s%s.\n", Counted(std::ssize(tables), "table"), ScopeOf(bank));
    if (!tables.empty()) PrintTables(tables);
  }
  return Json({{"tables", TablesJson(tables)}});
}

absl::StatusOr<Json> RestoreNamespace(const Context& context, const NamespaceBackup& saved,
                                      const RestoreArguments& given) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.ConnectTo(saved.name));
  RB_ASSIGN_OR_RETURN(Json restored, RestoreInto(context, bank, given));
  RB_ASSIGN_OR_RETURN(const NamespaceInfo info, bank.DescribeNamespace());
  // A quota that the namespace has by now is newer than the backup's.
  if (info.quota == Quota() && saved.quota != Quota()) {
    RB_RETURN_IF_ERROR(Prefixed("its tables are restored, but not its quota",
                                bank.SetQuota(saved.quota).status()));
  }
  return restored;
}

absl::Status ConfirmNamespaces(const Context& context, const BackupInfo& backup,
                               const RestoreArguments& given) {
  for (const NamespaceBackup& saved : backup.namespaces) {
    const absl::StatusOr<BackupInfo> own = DescribeBackup(saved.directory);
    if (!own.ok()) continue;  // Its restore will fail, and say why.
    RB_ASSIGN_OR_RETURN(const Bank bank, context.ConnectTo(saved.name));
    RB_RETURN_IF_ERROR(ConfirmRestore(bank, own->tables, given));
  }
  return absl::OkStatus();
}

// Asks about all namespaces before it changes any. One that fails does not stop the others.
absl::Status RestoreNamespaces(const Context& context, const BackupInfo& backup,
                               const RestoreArguments& given) {
  if (!given.yes) RB_RETURN_IF_ERROR(ConfirmNamespaces(context, backup, given));
  CatchInterrupts();
  Json json;
  std::vector<std::string> failed;
  for (const NamespaceBackup& saved : backup.namespaces) {
    absl::StatusOr<Json> restored = RestoreNamespace(context, saved, given);
    if (absl::IsCancelled(restored.status())) return restored.status();
    if (restored.ok()) {
      json["namespaces"][saved.name] = *std::move(restored);
    } else {
      absl::FPrintF(stderr, "rowbank: namespace %s: %s\n", Quoted(saved.name),
                    restored.status().message());
      failed.push_back(saved.name);
    }
  }
  if (!failed.empty()) {
    return absl::AbortedError(absl::StrFormat(
        "the restore failed for %s, and is whole for %s", QuotedList(failed),
        Counted(std::ssize(backup.namespaces) - std::ssize(failed), "other namespace")));
  }
  if (context.json()) PrintJson(json);
  return absl::OkStatus();
}

// Returns whether the backup decides where its tables go. It does unless the user has named a
// namespace, or the token is confined to one.
bool GoesWhereItWas(const Context& context, const BackupInfo& backup) {
  std::vector<std::string> names = {backup.namespace_name};
  for (const NamespaceBackup& saved : backup.namespaces) names.push_back(saved.name);
  return context.namespace_name().empty() &&
         std::ranges::none_of(names, [&](const std::string& name) {
           return absl::IsPermissionDenied(context.ConnectTo(name).status());
         });
}

absl::Status Restore(const Context& context, const RestoreArguments& given) {
  if (!given.new_name.empty() && given.tables.size() != 1) {
    return UsageError("--as needs exactly one --table");
  }
  BackupInfo source;
  if (given.from_backup) {
    RB_ASSIGN_OR_RETURN(source, DescribeBackup(given.source));
  }
  RB_ASSIGN_OR_RETURN(Bank bank, context.Connect());
  if (!given.from_backup) {
    RB_ASSIGN_OR_RETURN(source.tables, bank.ListSnapshotTables(given.source));
  } else if (!source.namespaces.empty()) {
    if (given.tables.empty() && GoesWhereItWas(context, source))
      return RestoreNamespaces(context, source, given);
    const auto own =
        std::ranges::find(source.namespaces, bank.namespace_name(), &NamespaceBackup::name);
    if (own != source.namespaces.end()) {
      RB_ASSIGN_OR_RETURN(source, DescribeBackup(own->directory));
    }
  } else if (source.namespace_name != bank.namespace_name() && GoesWhereItWas(context, source)) {
    RB_ASSIGN_OR_RETURN(bank, context.ConnectTo(source.namespace_name));
  }
  if (!given.yes) RB_RETURN_IF_ERROR(ConfirmRestore(bank, source.tables, given));
  CatchInterrupts();
  RB_ASSIGN_OR_RETURN(const Json json, RestoreInto(context, bank, given));
  if (context.json()) PrintJson(json);
  return absl::OkStatus();
}

void AddArguments(Command& command, Context& context, bool from_backup) {
  const auto given = std::make_shared<RestoreArguments>();
  given->from_backup = from_backup;
  command
      .Add(from_backup ? "DIR" : "SNAPSHOT",
           from_backup ? "The backup's directory" : "The snapshot's name", Text(given->source))
      .Required();
  AddTableOption(command, given->tables);
  command.Add("--as NAME", "A new name for the one --table", [given](std::string_view name) {
    given->new_name = name;
    return name.empty() ? UsageError("the name is empty") : absl::OkStatus();
  });
  command.AddFlag("-y,--yes", "Do not ask before replacing tables", given->yes);
  command.SetAction([&context, given] { return Restore(context, *given); });
}

}  // namespace

void AddSnapshotRestoreCommand(Command& snapshot, Context& context) {
  AddArguments(
      context.AddCommand(snapshot, "restore", "Replace tables with those of a snapshot",
                         "  rowbank snapshot restore epoch-3\n"
                         "  rowbank snapshot restore epoch-3 --table users --as users-fork"),
      context, /*from_backup=*/false);
}

void AddBackupRestoreCommand(Command& program, Context& context) {
  AddArguments(
      context.AddCommand(program, "restore", "Load a backup, whatever cluster it came from",
                         "  rowbank restore backups/monday\n"
                         "  rowbank restore backups/monday --table users --as users-monday"),
      context, /*from_backup=*/true);
}

}  // namespace rowbank::cli
