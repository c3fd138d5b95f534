#include "client/transfer/export_file.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "client/formats/arrow.h"
#include "client/formats/arrow_worker.h"
#include "client/formats/key_list.h"
#include "client/formats/matrix_market.h"
#include "client/formats/names.h"
#include "client/formats/projector.h"
#include "client/io/hidden_outputs.h"
#include "core/file.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::client {
namespace {

namespace fs = std::filesystem;
using formats::Fault;
using formats::RowNames;

absl::StatusOr<FileFormat> ChooseFormat(const std::string& path, const ExportOptions& options,
                                        const TableSpec& spec) {
  const std::optional<FileFormat> format =
      options.format ? options.format : formats::FormatOfPath(path);
  if (!format) {
    return Fault(
        "the name does not tell the format: end it with one of %s, or give --format with one of %s",
        formats::KnownEndings(), formats::FormatNames());
  }
  if (spec.pattern && (format != FileFormat::kMatrixMarket || !options.keys_file.empty())) {
    return Fault("table %s is a sparse variable, which is written as one Matrix Market file (.mtx)",
                 Quoted(spec.name));
  }
  if (format == FileFormat::kProjector && (path == "-" || !options.keys_file.empty())) {
    return Fault("the projector's files go into one directory, with the keys among them");
  }
  if (!formats::NeedsArrow(format) && (options.vectors || options.part_rows != 0)) {
    return Fault("--vectors and --part-rows are for Parquet and Arrow");
  }
  if (options.part_rows < 0) return Fault("--part-rows cannot be negative");
  if (options.part_rows > 0 && (!options.keys_file.empty() || formats::EndsAsGzip(path))) {
    return Fault("with --part-rows, the keys are in the parts, and none is compressed with gzip");
  }
  std::error_code ignored;
  const auto resolved = [&](const std::string& one) {
    return fs::weakly_canonical(fs::absolute(one == "-" ? "/dev/stdout" : one, ignored), ignored);
  };
  if (!options.keys_file.empty() && resolved(options.keys_file) == resolved(path)) {
    return Fault("the keys and the values need a file each");
  }
  return *format;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExportFile>> ExportFile::Create(
    const std::string& path, const ExportOptions& options, const TableSpec& spec, bool every_row,
    const formats::Interrupted& interrupted) {
  RB_ASSIGN_OR_RETURN(const FileFormat format, ChooseFormat(path, options, spec));
  std::unique_ptr<ExportFile> file(new ExportFile(spec, format));
  file->scratch_.interrupted = interrupted;
  if (options.part_rows == 0) {
    RB_RETURN_IF_ERROR(file->OpenFiles(path, options));
    file->scratch_.directory = file->outputs_[0]->file->directory();
  }
  if (!spec.pattern) RB_RETURN_IF_ERROR(file->OpenWriter(path, options, every_row));
  return file;
}

ExportFile::~ExportFile() {
  writer_.reset();
  outputs_.clear();
  if (!made_directory_.empty()) rmdir(made_directory_.c_str());
}

absl::StatusOr<formats::Sink*> ExportFile::Add(const std::string& path) {
  auto output = std::make_unique<Output>();
  RB_ASSIGN_OR_RETURN(output->file, formats::OutputFile::Create(path, scratch_.interrupted));
  if (output->file->seeks()) formats::RemoveAbandonedOutputs(output->file->directory());
  if (formats::EndsAsGzip(path)) output->gzip.emplace(*output->file);
  return &outputs_.emplace_back(std::move(output))->sink();
}

absl::Status ExportFile::OpenFiles(const std::string& path, const ExportOptions& options) {
  if (result_.format != FileFormat::kProjector) {
    RB_RETURN_IF_ERROR(Add(path).status());
    if (options.keys_file.empty()) return absl::OkStatus();
    RB_ASSIGN_OR_RETURN(keys_, Add(options.keys_file));
    return absl::OkStatus();
  }
  std::error_code error;
  if (fs::create_directories(path, error)) made_directory_ = path;
  errno = error.value();
  if (error) return FileError("make the directory", path);
  RB_RETURN_IF_ERROR(Add(path + "/" + formats::kProjectorValues).status());
  RB_ASSIGN_OR_RETURN(keys_, Add(path + "/" + formats::kProjectorLabels));
  RB_ASSIGN_OR_RETURN(formats::Sink* const config, Add(path + "/" + formats::kProjectorConfig));
  return config->Write(formats::ProjectorConfig(spec_.name));
}

absl::Status ExportFile::OpenWriter(const std::string& path, const ExportOptions& options,
                                    bool every_row) {
  const FileFormat format = result_.format;
  const bool strings = spec_.keys == KeyType::kString;
  loses_ids_ = !formats::TakesKeys(format) && keys_ == nullptr;
  if (loses_ids_ && strings) return KeysLostError();
  // An array of every row needs no ids, but a line is easier to find with one.
  const bool is_array = format == FileFormat::kNpz || format == FileFormat::kSafetensors;
  const bool by_position =
      !formats::NeedsKeys(format) &&
      (!formats::TakesKeys(format) || keys_ != nullptr || (is_array && every_row));
  formats::WriteOptions writing = {.dim = spec_.dim,
                                   .dtype = spec_.dtype,
                                   .rows = every_row ? spec_.rows : std::nullopt,
                                   .tensor = options.tensor,
                                   .raw_keys = options.raw_keys,
                                   .vectors = options.vectors.value_or(VectorColumns::kFixedList),
                                   .scratch = scratch_};
  if (!by_position) writing.names = strings ? RowNames::kStrings : RowNames::kIds;
  if (formats::NeedsArrow(format)) {
    RB_ASSIGN_OR_RETURN(
        writing.arrow,
        formats::ArrowWorker::Start(options.arrow_command, std::nullopt, scratch_.interrupted));
  }
  if (options.part_rows > 0) {
    RB_ASSIGN_OR_RETURN(auto parts, ExportParts::Create(path, format, options.part_rows, writing));
    parts_ = parts.get();
    writer_ = std::move(parts);
    return every_row ? CheckRoom(parts_->FreeBytes(), 1) : absl::OkStatus();
  }
  Output& output = *outputs_[0];
  if (every_row)
    RB_RETURN_IF_ERROR(
        CheckRoom(output.file->FreeBytes(), output.gzip ? formats::kMaxInflation : 1));
  RB_ASSIGN_OR_RETURN(writer_, formats::MakeWriter(format, output.sink(), writing));
  return absl::OkStatus();
}

// A bound may be far beyond the rows that are stored. No format takes under 2 bytes a value.
absl::Status ExportFile::CheckRoom(std::optional<uint64_t> free, uint64_t squeeze) const {
  if (!free || *spec_.rows / squeeze <= *free / 2 / spec_.dim) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%d rows of %d values do not fit the %s that are free: --only-stored leaves out the rows "
      "that were never written",
      *spec_.rows, spec_.dim, FormatBytes(*free)));
}

absl::Status ExportFile::KeysLostError() const {
  const char* const names = spec_.keys == KeyType::kString ? "keys" : "ids";
  return Fault(
      "the format %s has no place for the %s of table %s: give --keys-file for a list of them, or "
      "write .npz, .safetensors or .csv",
      NameOf(result_.format), names, Quoted(spec_.name));
}

absl::Status ExportFile::WriteKeys(const RowBatch& rows) {
  std::string text;
  for (size_t i = 0; i < rows.ids.size(); ++i) {
    if (result_.format == FileFormat::kProjector) {
      formats::AppendProjectorLabel(formats::KeyText(rows, i), text);
    } else {
      RB_RETURN_IF_ERROR(formats::AppendKeyLine(formats::KeyText(rows, i), text));
    }
  }
  return keys_->Write(text);
}

absl::Status ExportFile::Write(const RowBatch& rows) {
  // Nothing is lost while they are 0, 1, 2 and so on.
  for (size_t i = 0; loses_ids_ && i < rows.ids.size(); ++i) {
    if (rows.ids[i] != result_.rows + static_cast<int64_t>(i)) return KeysLostError();
  }
  result_.rows += std::ssize(rows.ids);
  if (keys_ != nullptr) RB_RETURN_IF_ERROR(WriteKeys(rows));
  return writer_->Write(rows);
}

absl::Status ExportFile::Write(formats::Sorter<formats::Entry>& entries) {
  result_.rows = spec_.pattern->nnz;
  return formats::WriteMatrixMarket(*spec_.rows, spec_.dim, result_.rows, entries,
                                    outputs_[0]->sink());
}

absl::StatusOr<ExportResult> ExportFile::Commit() {
  if (writer_ != nullptr) RB_RETURN_IF_ERROR(writer_->Finish());
  for (const std::unique_ptr<Output>& output : outputs_) {
    if (output->gzip) RB_RETURN_IF_ERROR(output->gzip->Finish());
    RB_RETURN_IF_ERROR(output->file->Sync());
    result_.bytes += output->file->size();
  }
  if (scratch_.interrupted && scratch_.interrupted()) return absl::CancelledError("interrupted");
  // An older export's keys must never stand beside the newer values.
  for (size_t i = 1; i < outputs_.size(); ++i) RB_RETURN_IF_ERROR(outputs_[i]->file->RemoveOld());
  for (const std::unique_ptr<Output>& output : outputs_) {
    RB_RETURN_IF_ERROR(output->file->Commit());
    KillPoint("export.file");
  }
  if (parts_ != nullptr) {
    RB_RETURN_IF_ERROR(parts_->Commit());
    result_.bytes = parts_->bytes();
  }
  made_directory_.clear();
  return result_;
}

}  // namespace rowbank::client
