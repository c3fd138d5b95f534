// The file, or the few files, that an export writes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/io/files.h"
#include "client/io/gzip.h"
#include "client/io/sorter.h"
#include "client/formats/writer.h"
#include "rowbank/transfer.h"

namespace rowbank::client {

// Nothing appears under the path before Commit. For one thread at a time.
class ExportFile {
 public:
  // With `every_row`, the rows that come are those of a bounded table, all of them and in order.
  // Otherwise they are any rows of the table.
  static absl::StatusOr<std::unique_ptr<ExportFile>> Create(
      const std::string& path, const ExportOptions& options, const TableSpec& spec, bool every_row,
      const formats::Interrupted& interrupted);
  ~ExportFile();

  // Beside the file.
  const formats::Scratch& scratch() const { return scratch_; }

  absl::Status Write(const RowBatch& rows);
  // For a sparse variable, once.
  absl::Status Write(formats::Sorter<formats::Entry>& entries);
  absl::StatusOr<ExportResult> Commit();

 private:
  struct Output {
    formats::Sink& sink() { return gzip ? *gzip : static_cast<formats::Sink&>(*file); }

    std::unique_ptr<formats::OutputFile> file;
    std::optional<formats::GzipSink> gzip;
  };

  ExportFile(TableSpec spec, FileFormat format)
      : spec_(std::move(spec)), result_{.format = format} {}

  absl::StatusOr<formats::Sink*> Add(const std::string& path);
  absl::Status OpenFiles(const std::string& path, const ExportOptions& options);
  absl::Status OpenWriter(const ExportOptions& options, bool every_row);
  absl::Status WriteKeys(const RowBatch& rows);
  absl::Status KeysLostError() const;

  const TableSpec spec_;
  ExportResult result_;
  formats::Scratch scratch_;
  std::string made_directory_;                    // Which goes again, unless the files get into it.
  std::vector<std::unique_ptr<Output>> outputs_;  // That of the values comes first.
  formats::Sink* keys_ = nullptr;
  std::unique_ptr<formats::RowWriter> writer_;
  bool loses_ids_ = false;
};

}  // namespace rowbank::client
