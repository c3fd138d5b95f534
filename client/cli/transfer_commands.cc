#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/export_changes.h"
#include "client/cli/file_options.h"
#include "client/cli/import_preview.h"
#include "client/cli/spec_options.h"
#include "client/cli/support/interrupt.h"
#include "client/cli/support/output.h"
#include "client/formats/names.h"
#include "client/formats/projector.h"
#include "core/dtype.h"
#include "core/keys.h"
#include "core/status.h"
#include "core/text.h"
#include "rowbank/transfer.h"

namespace rowbank::cli {
namespace {

struct ImportArguments {
  SpecOptions spec;
  std::string path;
  ImportOptions options;
  bool dry_run = false;
};

struct ExportArguments {
  std::string table;
  std::string path;
  ExportOptions options;
  ChangeOptions changes;
  bool yes = false;
};

// Returns whether there is a table to replace.
absl::StatusOr<bool> ConfirmReplace(const Bank& bank, const std::string& name) {
  const absl::StatusOr<Table> table = bank.OpenTable(name);
  if (absl::IsNotFound(table.status())) return false;
  RB_RETURN_IF_ERROR(table.status());
  RB_ASSIGN_OR_RETURN(const TableInfo info, table->Describe());
  const std::string what = "table " + Quoted(name);
  RB_RETURN_IF_ERROR(Confirm(
      "replace " + what + ", which exists,",
      absl::StrFormat("Replace %s and its %s?", what, Counted(info.rows_stored, "stored row")),
      what + " is kept"));
  return true;
}

absl::Status Import(const Context& context, const ImportArguments& given) {
  RB_ASSIGN_OR_RETURN(const TableSpec spec, given.spec.Spec());
  ImportOptions options = given.options;
  options.dtype = given.spec.dtype();
  options.keys = given.spec.keys();
  options.arrow_command = ArrowCommandFromEnvironment();
  if (given.dry_run) return DryRun(context, spec, given.path, options);
  RB_ASSIGN_OR_RETURN(const Bank bank, context.Connect());
  if (!options.replace) {
    RB_ASSIGN_OR_RETURN(options.replace, ConfirmReplace(bank, spec.name));
  }
  FileFormat format = {};
  std::vector<std::string> notes;
  options.format_found = &format;
  options.note = [&](const std::string& note) { notes.push_back(note); };
  options.progress = ShowProgress("Importing");
  CatchInterrupts();
  RB_ASSIGN_OR_RETURN(const Table table,
                      ImportTable(bank, spec, given.path, options, Interruptible()));
  options.progress = nullptr;

  RB_ASSIGN_OR_RETURN(const TableInfo info, table.Describe());
  if (context.json()) {
    Json json = TablesJson({info})[0];
    json["format"] = NameOf(format);
    json["notes"] = notes;
    PrintJson(json);
    return absl::OkStatus();
  }
  for (const std::string& note : notes) absl::FPrintF(stderr, "rowbank: note: %s\n", note);
  absl::PrintF("%s\n", "Imported " + DescribeImported(info.spec, info.rows_stored, format));
  return absl::OkStatus();
}

// A script writes over its own files, as with any other program.
absl::Status ConfirmOverwrite(const ExportArguments& given) {
  if (given.yes || !CanAsk()) return absl::OkStatus();
  std::string values = given.path;
  if (given.options.format == FileFormat::kProjector)
    values += std::string("/") + formats::kProjectorConfig;
  for (const std::string& path : {values, given.options.keys_file}) {
    std::error_code ignored;
    const bool parts = given.options.part_rows > 0 && std::filesystem::is_directory(path, ignored);
    if (!parts && !std::filesystem::is_regular_file(path, ignored)) continue;
    const std::string what = (parts ? "the directory " : "the file ") + Printable(path);
    RB_RETURN_IF_ERROR(Confirm("replace " + what, "Replace " + what + "?", what + " is kept"));
  }
  return absl::OkStatus();
}

absl::Status Export(const Context& context, const ExportArguments& given) {
  if (!given.options.format && !formats::FormatOfPath(given.path)) {
    return UsageError(
        absl::StrFormat("%s does not tell the format: end it with one of %s, or give --format",
                        Quoted(given.path), formats::KnownEndings()));
  }
  const auto is_output = [](const std::string& path) {
    return path == "-" || path == "/dev/stdout";
  };
  const bool piped = is_output(given.path) || is_output(given.options.keys_file);
  if (piped && context.json())
    return UsageError("the rows and --json cannot both go to the standard output");
  RB_ASSIGN_OR_RETURN(const Table table, context.OpenTable(given.table));
  RB_RETURN_IF_ERROR(ConfirmOverwrite(given));
  ExportOptions options = given.options;
  options.arrow_command = ArrowCommandFromEnvironment();
  if (given.changes.given()) return given.changes.Export(context, table, given.path, options);
  options.progress = ShowProgress("Exporting");
  CatchInterrupts();
  RB_ASSIGN_OR_RETURN(const ExportResult result,
                      ExportTable(table, given.path, options, Interruptible()));
  options.progress = nullptr;

  const bool sparse = table.spec().pattern.has_value();
  if (context.json()) {
    PrintJson({{"name", given.table},
               {"path", Printable(given.path)},
               {"format", NameOf(result.format)},
               {sparse ? "nnz" : "rows", result.rows},
               {"bytes", result.bytes}});
  } else if (!piped) {
    absl::PrintF("Exported %s of table %s to %s (%s, %s).\n",
                 sparse ? WithCommas(result.rows) + " nnz" : Counted(result.rows, "row"),
                 Quoted(given.table), Printable(given.path), NameOf(result.format),
                 FormatBytes(result.bytes));
  }
  return absl::OkStatus();
}

void AddImport(Command& program, Context& context) {
  const auto given = std::make_shared<ImportArguments>();
  ImportOptions& options = given->options;
  Command& command =
      context.AddCommand(program, "import", "Create a table from a file, all or nothing",
                         "  rowbank import words cc.en.300.vec.gz\n"
                         "  rowbank import items items.parquet --optimizer adam --lr 0.001\n"
                         "  rowbank import users users.csv --values e0-e63 --dry-run\n"
                         "  rowbank import bert model.safetensors --keys-file vocab.txt \\\n"
                         "      --tensor bert.embeddings.word_embeddings.weight");
  given->spec.AddTo(command, SpecOptions::Shape::kFromFile);
  command
      .Add("FILE", "The file, a directory of Parquet or Arrow parts, or - for the standard input",
           Text(given->path))
      .Required();
  command.AddFlag("-y,--yes,--replace", "Replace a table of this name without asking",
                  options.replace);
  command.AddFlag("--dry-run", "Only show how the file would be read. It needs no server",
                  given->dry_run);
  AddReadingOptions(command, options);
  command
      .Add("--on-repeat refuse|first|last|sum",
           "What to do about a repeated key or entry (default refuse)",
           Store(options.on_repeat, OnRepeatNamed))
      .Group(kReadingGroup);
  command.SetAction([&context, given] { return Import(context, *given); });
}

void AddExport(Command& program, Context& context) {
  const auto given = std::make_shared<ExportArguments>();
  ExportOptions& options = given->options;
  Command& command =
      context.AddCommand(program, "export", "Write a table's keys and values to a file",
                         "  rowbank export words words.vec.gz\n"
                         "  rowbank export users users.parquet\n"
                         "  rowbank export users users.npy --keys-file users.txt\n"
                         "  rowbank export users new.npz --cursor-file users.cursor\n"
                         "  rowbank export words logs/words --format projector");
  command.Add("TABLE", "The table's name", Text(given->table)).Required();
  command
      .Add("FILE", "The file, or - for the standard output. With .gz it is compressed",
           Text(given->path))
      .Required();
  AddFormatOption(command, "from the file's ending", options.format);
  command.Add("--tensor NAME",
              "The name of the array or column of values (default weight or embedding)",
              Text(options.tensor));
  command.Add("--keys-file FILE", "Write the keys there, one a line", Text(options.keys_file));
  command.AddFlag("--only-stored", "Leave out a bounded table's rows that were never written",
                  options.only_stored);
  command.AddFlag("--raw-keys", "In CSV and TSV, do not guard keys against spreadsheets",
                  options.raw_keys);
  command.Add("--vectors fixed-list|list|columns",
              "How Parquet and Arrow hold the values (default fixed-list)",
              Store(options.vectors, VectorColumnsNamed));
  command.Add("--part-rows N", "Write a directory of Parquet or Arrow files of N rows",
              Integer(options.part_rows, 1));
  command.AddFlag("-y,--yes", "Replace the file without asking", given->yes);
  given->changes.AddTo(command);
  command.SetAction([&context, given] { return Export(context, *given); });
}

}  // namespace

void AddTransferCommands(Command& program, Context& context) {
  AddImport(program, context);
  AddExport(program, context);
}

}  // namespace rowbank::cli
