#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/policy_options.h"
#include "client/cli/support/interrupt.h"
#include "client/cli/support/keys.h"
#include "client/cli/support/output.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

struct SnapshotArguments {
  std::string name;  // Of a snapshot, or of a backup's directory.
  std::optional<std::string> other;
  std::vector<std::string> tables;
  std::vector<std::string> checkpoints;
  std::vector<std::string> exclude;
  std::optional<int64_t> older_than_seconds;
  bool dry_run = false;
  int top = DiffOptions().top;
  bool replace = false;
  bool yes = false;
};

std::string LocalTimeText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", time, absl::LocalTimeZone());
}

std::string JsonTimeText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", time, absl::UTCTimeZone());
}

std::string MakerOf(const SnapshotInfo& info) {
  return info.user.empty() ? "" : Printable(info.user + "@" + info.host);
}

std::string NoteOn(const SnapshotInfo& info) {
  if (info.unfinished_writes > 0) return Counted(info.unfinished_writes, "unfinished write");
  if (info.temporary) return "for a backup or a copy under way";
  if (info.expires) return "to undo a load or a restore, until " + LocalTimeText(*info.expires);
  if (info.purpose == SnapshotPurpose::kSave) return "for the save in " + Printable(info.path);
  if (info.purpose != SnapshotPurpose::kStateDict) return "";
  return "for a state dict of a program run in " + Printable(info.path);
}

Json SnapshotJson(const SnapshotInfo& info) {
  return {{"name", info.name},
          {"id", absl::StrFormat("%016x", info.id)},
          {"created", JsonTimeText(info.created)},
          {"table_count", info.table_count},
          {"rows_stored", info.rows_stored},
          {"pause_seconds", absl::ToDoubleSeconds(info.pause)},
          {"unfinished_writes", info.unfinished_writes},
          {"unfinished_tables", info.unfinished_tables},
          {"temporary", info.temporary},
          {"partial", info.partial},
          {"purpose", ToString(info.purpose)},
          {"user", Printable(info.user)},
          {"host", Printable(info.host)},
          {"path", Printable(info.path)},
          {"expires", info.expires ? Json(JsonTimeText(*info.expires)) : Json()}};
}

void PrintSnapshots(const Context& context, const std::vector<SnapshotInfo>& snapshots) {
  Json json = Json::array();
  Lines lines = {{"NAME", "CREATED", "TABLES", "STORED", "MADE BY", "NOTE"}};
  for (const SnapshotInfo& info : snapshots) {
    json.push_back(SnapshotJson(info));
    lines.push_back({info.name, LocalTimeText(info.created), WithCommas(info.table_count),
                     WithCommas(info.rows_stored), MakerOf(info), NoteOn(info)});
  }
  context.json() ? PrintJson(json) : PrintColumns(lines, "llrrll");
}

void WarnOfUnfinished(const SnapshotInfo& info) {
  if (info.unfinished_writes == 0) return;
  absl::FPrintF(stderr,
                "rowbank: warning: it holds only a part of %s to %s, whose sender had stopped\n",
                Counted(info.unfinished_writes, "write"), QuotedList(info.unfinished_tables));
}

// `verb` is "Delete", say.
absl::Status ConfirmSnapshotLoss(const Bank& bank, const std::string& verb,
                                 const std::string& name) {
  const std::string what = "snapshot " + Quoted(name);
  // One that is damaged can be deleted too, so this does not open it.
  RB_ASSIGN_OR_RETURN(const std::vector<SnapshotInfo> snapshots, bank.ListSnapshots());
  const auto found = std::ranges::find(snapshots, name, &SnapshotInfo::name);
  if (found == snapshots.end()) return absl::NotFoundError("there is no " + what);
  return Confirm(absl::AsciiStrToLower(verb) + " " + what,
                 absl::StrFormat("%s %s, of %s?", verb, what, LocalTimeText(found->created)),
                 what + " is kept");
}

absl::Status CreateSnapshot(const Context& context, const SnapshotArguments& given) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  // In a script, --replace is consent enough.
  if (given.replace && !given.yes && CanAsk()) {
    absl::Status confirmed = ConfirmSnapshotLoss(bank, "Replace", given.name);
    if (!confirmed.ok() && !absl::IsNotFound(confirmed)) return confirmed;
  }
  RB_ASSIGN_OR_RETURN(
      const SnapshotInfo info,
      bank.CreateSnapshot(given.name, {.replace = given.replace, .tables = given.tables}));
  if (context.json()) {
    PrintJson(SnapshotJson(info));
  } else {
    absl::PrintF("Took snapshot %s: %s, %s. Writes were held back for %.1f ms.\n",
                 Quoted(info.name), Counted(info.table_count, "table"),
                 Counted(info.rows_stored, "row"), absl::ToDoubleMilliseconds(info.pause));
  }
  WarnOfUnfinished(info);
  return absl::OkStatus();
}

absl::Status ListSnapshots(const Context& context, const SnapshotArguments& given) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  if (given.other) {
    RB_ASSIGN_OR_RETURN(const std::vector<TableInfo> tables, bank.ListSnapshotTables(*given.other));
    context.json() ? PrintJson(TablesJson(tables)) : PrintTables(tables);
    return absl::OkStatus();
  }
  RB_ASSIGN_OR_RETURN(const std::vector<SnapshotInfo> snapshots, bank.ListSnapshots());
  PrintSnapshots(context, snapshots);
  return absl::OkStatus();
}

absl::Status DeleteSnapshot(const Context& context, const SnapshotArguments& given) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  if (!given.yes) RB_RETURN_IF_ERROR(ConfirmSnapshotLoss(bank, "Delete", given.name));
  RB_RETURN_IF_ERROR(bank.DeleteSnapshot(given.name));
  if (context.json()) {
    PrintJson({{"name", given.name}, {"deleted", true}});
  } else {
    absl::PrintF("Deleted snapshot %s.\n", Quoted(given.name));
  }
  return absl::OkStatus();
}

absl::Status PruneSnapshots(const Context& context, const SnapshotArguments& given) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  UnneededOptions options = {.checkpoints = given.checkpoints, .exclude = given.exclude};
  if (given.older_than_seconds) options.older_than = absl::Seconds(*given.older_than_seconds);
  RB_ASSIGN_OR_RETURN(const std::vector<SnapshotInfo> unneeded,
                      bank.FindUnneededSnapshots(options));
  const std::string what = Counted(std::ssize(unneeded), "snapshot");
  if (context.json() || !unneeded.empty()) PrintSnapshots(context, unneeded);
  if (!given.dry_run) {
    // In a script, the command is consent enough: it deletes only what it has found unneeded.
    if (!unneeded.empty() && !given.yes && CanAsk()) {
      RB_RETURN_IF_ERROR(Confirm("delete " + what, "Delete " + what + "?", "nothing was deleted"));
    }
    for (const SnapshotInfo& info : unneeded) RB_RETURN_IF_ERROR(bank.DeleteSnapshot(info.name));
  }
  if (context.json()) return absl::OkStatus();
  absl::PrintF("%s %s.%s\n", given.dry_run ? "Would delete" : "Deleted", what,
               given.checkpoints.empty()
                   ? " Those of state dicts are checked only with --checkpoints."
               : unneeded.empty() ? " Recent ones of state dicts are spared; see --older-than."
                                  : "");
  return absl::OkStatus();
}

Json DiffJson(const TableDiff& diff) {
  Json moved = Json::array();
  for (const auto& [id, distance, key] : diff.moved_most) {
    moved.emplace_back(RowJson(key, id))["distance"] = distance;
  }
  return {{"table", diff.table},
          {"change", ToString(diff.change)},
          {"rows_added", diff.rows_added},
          {"rows_removed", diff.rows_removed},
          {"rows_changed", diff.rows_changed},
          {"moved_most", moved}};
}

absl::Status Diff(const Context& context, const SnapshotArguments& given) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  RB_ASSIGN_OR_RETURN(const std::vector<TableDiff> diffs,
                      bank.DiffSnapshot(given.name, {given.other, given.tables, given.top,
                                                     ShowProgress("Rows read")}));
  if (context.json()) {
    Json json = Json::array();
    for (const TableDiff& diff : diffs) json.push_back(DiffJson(diff));
    PrintJson(json);
    return absl::OkStatus();
  }
  Lines counts = {{"TABLE", "ADDED", "REMOVED", "CHANGED", "NOTE"}};
  Lines moved = {{"TABLE", "ID", "MOVED BY"}};
  const char* alignment = "lrr";
  for (const TableDiff& diff : diffs) {
    counts.push_back({diff.table, WithCommas(diff.rows_added), WithCommas(diff.rows_removed),
                      WithCommas(diff.rows_changed),
                      diff.change == TableDiff::Change::kKept ? "" : ToString(diff.change)});
    for (const auto& [id, distance, key] : diff.moved_most) {
      moved.push_back({diff.table, RowLabel(key, id), absl::StrFormat("%.6g", distance)});
      if (!key) continue;
      moved[0][1] = "KEY";
      alignment = "llr";
    }
  }
  PrintColumns(counts, "lrrrl");
  if (moved.size() > 1) absl::PrintF("\n%s", FormatColumns(moved, alignment));
  return absl::OkStatus();
}

// Prints the report unless JSON is wanted, and returns it as that.
Json ReportBackup(const Context& context, const std::string& directory, const BackupInfo& info) {
  int64_t rows = 0;
  for (const TableInfo& table : info.tables) rows += table.rows_stored;
  if (!context.json()) {
    absl::PrintF("Backed up %s and %s to %s: %s.\n", Counted(std::ssize(info.tables), "table"),
                 Counted(rows, "row"), Printable(directory), FormatBytes(info.bytes));
  }
  WarnOfUnfinished(info.snapshot);
  return {{"directory", directory},
          {"bytes", info.bytes},
          {"snapshot", SnapshotJson(info.snapshot)},
          {"tables", TablesJson(info.tables)}};
}

absl::Status Backup(const Context& context, const SnapshotArguments& given) {
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  CatchInterrupts();
  // An operator's backup must not leave out the namespaces that teams have added since.
  const bool all_namespaces =
      context.namespace_name().empty() && !given.other && given.tables.empty();
  RB_ASSIGN_OR_RETURN(
      const BackupInfo info,
      bank.Backup(given.name,
                  {given.other, given.tables, ShowProgress("Rows backed up"), all_namespaces},
                  Interruptible()));
  Json json = info.namespaces.empty() ? ReportBackup(context, given.name, info)
                                      : Json({{"directory", given.name}});
  for (const NamespaceBackup& one : info.namespaces) {
    RB_ASSIGN_OR_RETURN(const BackupInfo own, DescribeBackup(one.directory));
    json["namespaces"][one.name] = ReportBackup(context, one.directory, own);
  }
  if (context.json()) PrintJson(json);
  return absl::OkStatus();
}

}  // namespace

void AddTableOption(Command& command, std::vector<std::string>& tables) {
  command.Add("--table TABLE", "Only this table; may be repeated", Texts(tables)).Repeated();
}

void AddSnapshotCommands(Command& program, Context& context) {
  const auto given = std::make_shared<SnapshotArguments>();
  const auto add = [&](Command& parent, const char* name, const char* summary, const char* examples,
                       auto action) -> Command& {
    Command& command = context.AddCommand(parent, name, summary, examples);
    command.SetAction([&context, given, action] { return action(context, *given); });
    return command;
  };
  const Reader other = Text(given->other);

  Command& snapshot =
      context.AddCommand(program, "snapshot", "Keep, compare and restore moments of tables",
                         "  rowbank snapshot create epoch-3\n"
                         "  rowbank snapshot diff epoch-3\n"
                         "  rowbank snapshot restore epoch-3");
  Command& create = add(snapshot, "create", "Keep tables as they are now, while training goes on",
                        "  rowbank snapshot create epoch-3\n"
                        "  rowbank snapshot create epoch-3 --table users\n"
                        "  rowbank snapshot create latest --replace",
                        CreateSnapshot);
  create.Add("NAME", "The snapshot's name", Text(given->name)).Required();
  AddTableOption(create, given->tables);
  create.AddFlag("--replace", "Take the place of a snapshot of this name", given->replace);
  create.AddFlag("-y,--yes", "Do not ask before --replace", given->yes);

  add(snapshot, "list", "List the snapshots, or the tables of one",
      "  rowbank snapshot list\n"
      "  rowbank snapshot list epoch-3",
      ListSnapshots)
      .Add("SNAPSHOT", "A snapshot whose tables to list", other);

  Command& prune = add(snapshot, "prune", "Delete the snapshots of checkpoints that are gone",
                       "  rowbank snapshot prune --checkpoints runs/ --dry-run\n"
                       "  rowbank snapshot prune --checkpoints runs/ --exclude '*.log.xz'",
                       PruneSnapshots);
  prune
      .Add("--checkpoints DIR", "All checkpoints that you need are under these; may be repeated",
           Texts(given->checkpoints))
      .Repeated();
  prune
      .Add("--exclude PATTERN", "Files or folders that hold no such checkpoint; may be repeated",
           Texts(given->exclude))
      .Repeated();
  prune.Add("--older-than TIME", "Spare younger snapshots of state dicts (default 10m)",
            Store(given->older_than_seconds, ParseSeconds));
  prune.AddFlag("--dry-run", "Only list them", given->dry_run);
  prune.AddFlag("-y,--yes", "Do not ask", given->yes);

  AddSnapshotRestoreCommand(snapshot, context);

  Command& diff =
      add(snapshot, "diff", "Count the rows added, removed and changed since a snapshot",
          "  rowbank snapshot diff epoch-3\n"
          "  rowbank snapshot diff epoch-2 epoch-3 --table users --top 50",
          Diff);
  diff.Add("SNAPSHOT", "The earlier snapshot", Text(given->name)).Required();
  diff.Add("LATER", "The later snapshot (default: the live tables)", other);
  AddTableOption(diff, given->tables);
  diff.Add("--top N", "How many of the rows that moved most to show (default 10)",
           Integer(given->top, 0, 1000));

  Command& remove = add(snapshot, "delete", "Delete a snapshot, and free its space",
                        "  rowbank snapshot delete epoch-2 --yes", DeleteSnapshot);
  remove.Add("SNAPSHOT", "The snapshot's name", Text(given->name)).Required();
  remove.AddFlag("-y,--yes", "Do not ask first", given->yes);

  Command& backup = add(program, "backup", "Copy the tables into a directory on this machine",
                        "  rowbank backup backups/monday\n"
                        "  rowbank backup backups/ads --namespace ads\n"
                        "  rowbank backup best --snapshot epoch-3 --table users",
                        Backup);
  backup.Add("DIR", "A new or empty directory", Text(given->name)).Required();
  backup.Add("--snapshot SNAPSHOT", "The snapshot to copy (default: the tables as they are now)",
             other);
  AddTableOption(backup, given->tables);
  AddBackupRestoreCommand(program, context);
}

}  // namespace rowbank::cli
