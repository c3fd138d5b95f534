#include "client/transfer/export_parts.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "client/io/hidden_outputs.h"
#include "core/file.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::client {
namespace {

absl::Status CheckOnlyParts(const std::string& path) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    const auto matches = [&](const char* pattern) {
      return fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
    };
    if (entry->is_regular_file(error) && matches("part-+([0-9]).@(parquet|arrow)")) continue;
    return formats::Fault("the directory has %s, which is not a part of an export, so it is kept",
                          Quoted(name));
  }
  errno = error.value();
  return !error || errno == ENOENT ? absl::OkStatus() : FileError("replace", path);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExportParts>> ExportParts::Create(
    const std::string& path, FileFormat format, int64_t part_rows,
    const formats::WriteOptions& options) {
  if (path.empty() || path == "-" || path.find('\0') != std::string::npos) {
    return formats::Fault("with --part-rows, the path must name a directory");
  }
  // A link stays, and what it points to is replaced.
  std::error_code error;
  std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  errno = error.value();
  if (error) return FileError("create", path);
  if (!target.has_filename()) target = target.parent_path();
  RB_RETURN_IF_ERROR(CheckOnlyParts(target));
  std::unique_ptr<ExportParts> parts(new ExportParts(target, format, part_rows, options));
  const std::string parent = target.parent_path();
  formats::RemoveAbandonedOutputs(parent);
  const std::string hidden = formats::NewHiddenPath(parent);
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (mkdir(hidden.c_str(), exists ? 0700 : 0777) != 0) return FileError("create", path);
  parts->hidden_ = hidden;
  RB_ASSIGN_OR_RETURN(File directory, File::Open(hidden, O_RDONLY | O_DIRECTORY));
  const std::string locked =
      formats::LockHiddenOutput(parts->lock_.emplace(std::move(directory)), parent);
  if (std::rename(hidden.c_str(), locked.c_str()) != 0) return FileError("create", path);
  parts->hidden_ = locked;
  if (exists) chmod(locked.c_str(), old.st_mode & 07777);
  RB_RETURN_IF_ERROR(parts->BeginPart());
  return parts;
}

ExportParts::~ExportParts() {
  writer_.reset();
  file_.reset();
  std::error_code ignored;
  if (!hidden_.empty()) std::filesystem::remove_all(hidden_, ignored);
}

absl::Status ExportParts::BeginPart() {
  const std::string path = absl::StrFormat("%s/part-%05d.%s", hidden_, parts_++, NameOf(format_));
  RB_ASSIGN_OR_RETURN(file_, formats::OutputFile::Create(path, options_.scratch.interrupted));
  RB_ASSIGN_OR_RETURN(writer_, formats::MakeWriter(format_, *file_, options_));
  room_ = part_rows_;
  return absl::OkStatus();
}

absl::Status ExportParts::Write(const RowBatch& rows) {
  const size_t dim = options_.dim;
  for (size_t first = 0; first < rows.ids.size();) {
    if (room_ == 0) {
      RB_RETURN_IF_ERROR(Finish());
      RB_RETURN_IF_ERROR(BeginPart());
    }
    const size_t count = std::min<size_t>(room_, rows.ids.size() - first);
    Keys keys;
    for (size_t i = 0; rows.keys != nullptr && i < count; ++i) keys.Add((*rows.keys)[first + i]);
    RB_RETURN_IF_ERROR(writer_->Write({rows.ids.subspan(first, count),
                                       rows.values.subspan(first * dim, count * dim),
                                       rows.keys != nullptr ? &keys : nullptr}));
    first += count;
    room_ -= static_cast<int64_t>(count);
  }
  return absl::OkStatus();
}

absl::Status ExportParts::Finish() {
  RB_RETURN_IF_ERROR(writer_->Finish());
  RB_RETURN_IF_ERROR(file_->Sync());
  bytes_ += file_->size();
  return file_->Commit();
}

absl::Status ExportParts::Commit() {
  if (std::rename(hidden_.c_str(), path_.c_str()) != 0) {
    // The old parts go where the new ones were, and the destructor removes them.
    RB_RETURN_IF_ERROR(CheckOnlyParts(path_));
    if (renameat2(AT_FDCWD, hidden_.c_str(), AT_FDCWD, path_.c_str(), RENAME_EXCHANGE) != 0) {
      return FileError("replace", path_);
    }
  }
  formats::SyncDirectory(std::filesystem::path(path_).parent_path());
  return absl::OkStatus();
}

}  // namespace rowbank::client
