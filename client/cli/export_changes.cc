#include "client/cli/export_changes.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/support/interrupt.h"
#include "client/cli/support/output.h"
#include "client/io/files.h"
#include "client/transfer/export_file.h"
#include "core/file.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "core/text.h"
#include "rowbank/changes.h"

namespace rowbank::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxCursorFileBytes = size_t{1} << 20;

struct Exported {
  ExportResult rows;
  int64_t deleted = 0;
  std::string cursor;
};

// A job whose cursor has come out empty must not take that for the start, and miss deletes.
absl::StatusOr<std::string> ParseSince(std::string_view text) {
  if (text.empty()) return UsageError("the cursor is empty: 'start' stands for the whole table");
  return std::string(text == "start" ? "" : text);
}

absl::StatusOr<std::string> ParsePath(std::string_view text) {
  if (text.empty() || text == "-") return UsageError("it needs the path of a file");
  return std::string(text);
}

// Empty if there is no such file.
absl::StatusOr<std::string> ReadCursor(const std::string& path) {
  absl::StatusOr<File> file = File::Open(path, O_RDONLY);
  if (absl::IsNotFound(file.status())) return "";
  RB_RETURN_IF_ERROR(file.status());
  std::string text(std::min<size_t>(file->size(), kMaxCursorFileBytes), 0);
  RB_RETURN_IF_ERROR(file->Read(text.data(), text.size()));
  absl::StripAsciiWhitespace(&text);
  if (!text.empty()) return text;
  return absl::InvalidArgumentError(Printable(path) +
                                    " is empty: delete it to begin with the whole table");
}

absl::Status Commit(formats::OutputFile& file) {
  RB_RETURN_IF_ERROR(file.Sync());
  return file.Commit();
}

absl::Status WriteCursor(const std::string& path, const std::string& cursor) {
  RB_ASSIGN_OR_RETURN(const auto file, formats::OutputFile::Create(path, {}, /*mode=*/0600));
  RB_RETURN_IF_ERROR(file->Write(cursor + "\n"));
  return Commit(*file);
}

absl::Status Remove(const std::string& path) {
  if (unlink(path.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
  return FileError("delete", path);
}

// In a key that is not UTF-8, each byte beyond ASCII is a surrogate of Python's "surrogateescape".
std::string KeyAsJson(std::string_view key) {
  if (IsUtf8(key)) return Json(key).dump(-1, ' ', /*ensure_ascii=*/true);
  std::string text = "\"";
  for (const unsigned char byte : key) {
    absl::StrAppendFormat(&text, "\\u%04x", byte < 0x80 ? byte : 0xdc00 + byte);
  }
  return text + '"';
}

std::string DeletedLines(const ChangeBatch& batch) {
  std::string text;
  for (size_t i = 0; i < batch.deleted.size(); ++i) {
    text += batch.deleted_keys.empty() ? absl::StrCat(batch.deleted[i])
                                       : KeyAsJson(batch.deleted_keys[i]);
    text += '\n';
  }
  return text;
}

absl::StatusOr<Exported> WriteFiles(const Table& table, const std::string& since,
                                    const std::string& path, const ExportOptions& options) {
  const CallOptions call = Interruptible();
  RB_ASSIGN_OR_RETURN(ChangeReader reader, ChangeReader::Open(table, since));
  auto rows = client::ExportFile::Create(path, options, table.spec(), /*every_row=*/false,
                                         call.interrupted);
  RB_RETURN_IF_ERROR(rows.status());
  RB_ASSIGN_OR_RETURN(const auto deleted,
                      formats::OutputFile::Create(path + ".deleted", call.interrupted));
  const bool has_keys = table.spec().keys == KeyType::kString;
  Exported exported;
  Progress progress("Exporting", /*total=*/0);
  int64_t done = 0;
  for (bool caught_up = false; !caught_up;) {
    RB_ASSIGN_OR_RETURN(ChangeBatch batch, reader.Next(call));
    RB_RETURN_IF_ERROR((*rows)->Write({batch.ids, batch.values, has_keys ? &batch.keys : nullptr}));
    RB_RETURN_IF_ERROR(deleted->Write(DeletedLines(batch)));
    exported.deleted += std::ssize(batch.deleted);
    exported.cursor = std::move(batch.cursor);
    caught_up = batch.caught_up;
    progress.Update(done += std::ssize(batch.ids));
    KillPoint("export.read");
  }

  // An older export's cursor must never stand beside the newer files.
  RB_RETURN_IF_ERROR(Remove(path + ".cursor"));
  KillPoint("export.begun");
  RB_ASSIGN_OR_RETURN(exported.rows, (*rows)->Commit());
  KillPoint("export.rows");
  RB_RETURN_IF_ERROR(since.empty() ? Remove(path + ".deleted") : Commit(*deleted));
  KillPoint("export.deleted");
  RB_RETURN_IF_ERROR(WriteCursor(path + ".cursor", exported.cursor));
  KillPoint("export.whole");
  return exported;
}

absl::Status CheckPaths(const std::string& path, const std::string& keys_file,
                        const std::string& cursor_file) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (path == "-" || keys_file == "-" || path.starts_with("/dev/std") || fs::is_other(status)) {
    return UsageError("changes take several files, so they cannot go to a pipe");
  }
  const auto resolved = [&](const std::string& one) {
    return fs::weakly_canonical(fs::absolute(one, ignored), ignored);
  };
  for (const std::string& own : {path, path + ".deleted", path + ".cursor"}) {
    for (const std::string& other : {keys_file, cursor_file}) {
      if (other.empty() || resolved(other) != resolved(own)) continue;
      return UsageError(Printable(other) + " is one of the export's own files");
    }
  }
  return absl::OkStatus();
}

void PrintExported(const Context& context, const Table& table, const std::string& path, bool whole,
                   const Exported& exported) {
  if (context.json()) {
    return PrintJson({{"name", table.spec().name},
                      {"path", Printable(path)},
                      {"format", NameOf(exported.rows.format)},
                      {"rows", exported.rows.rows},
                      {"bytes", exported.rows.bytes},
                      {"whole_table", whole},
                      {"deleted", exported.deleted},
                      {"cursor", exported.cursor}});
  }
  const std::string what =
      whole ? "all " + Counted(exported.rows.rows, "row")
            : absl::StrFormat("%s and %s deleted", Counted(exported.rows.rows, "changed row"),
                              WithCommas(exported.deleted));
  absl::PrintF("Exported %s of table %s to %s (%s, %s). The next cursor is in %s.cursor.\n", what,
               Quoted(table.spec().name), Printable(path), NameOf(exported.rows.format),
               FormatBytes(exported.rows.bytes), Printable(path));
}

}  // namespace

void ChangeOptions::AddTo(Command& command) {
  constexpr char kGroup[] = "Only the changes, with FILE.deleted and FILE.cursor beside the rows";
  command
      .Add("--since CURSOR", "The cursor of an earlier export, or 'start' for the whole table",
           Store(since_, ParseSince))
      .Group(kGroup);
  command
      .Add("--cursor-file FILE", "Go on from the cursor there, if any, and keep the next one there",
           Store(cursor_file_, ParsePath))
      .Group(kGroup);
}

absl::Status ChangeOptions::Export(const Context& context, const Table& table,
                                   const std::string& path, const ExportOptions& options) const {
  if (since_ && !cursor_file_.empty()) return UsageError("give --since or --cursor-file, not both");
  RB_RETURN_IF_ERROR(CheckPaths(path, options.keys_file, cursor_file_));
  std::string since = since_.value_or("");
  std::optional<File> lock;
  if (!cursor_file_.empty()) {
    RB_ASSIGN_OR_RETURN(File file, File::Open(cursor_file_ + ".lock", O_RDWR | O_CREAT));
    if (!lock.emplace(std::move(file)).TryLock()) {
      return absl::FailedPreconditionError("another export is using " + Printable(cursor_file_));
    }
    if (access((path + ".cursor").c_str(), F_OK) == 0) {
      return absl::AlreadyExistsError(absl::StrFormat(
          "%s holds changes that would be lost: apply them and delete %s.cursor, or export to "
          "another name",
          Printable(path), Printable(path)));
    }
    RB_ASSIGN_OR_RETURN(since, ReadCursor(cursor_file_));
  }
  CatchInterrupts();
  const absl::StatusOr<Exported> exported = WriteFiles(table, since, path, options);
  if (absl::IsOutOfRange(exported.status()) && !since.empty()) {
    return absl::OutOfRangeError(
        absl::StrCat(exported.status().message(),
                     since_ ? ": --since start" : ": delete " + Printable(cursor_file_)));
  }
  RB_RETURN_IF_ERROR(exported.status());
  if (lock) RB_RETURN_IF_ERROR(WriteCursor(cursor_file_, exported->cursor));
  PrintExported(context, table, path, since.empty(), *exported);
  return absl::OkStatus();
}

}  // namespace rowbank::cli
