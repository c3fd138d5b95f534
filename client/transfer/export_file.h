// The file, or the few files, that an export writes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/formats/writer.h"
#include "client/io/files.h"
#include "client/io/gzip.h"
#include "client/io/sorter.h"
#include "client/transfer/export_parts.h"
#include "rowbank/transfer.h"

namespace rowbank::client {

// Writes to temporary files, which get their names only in Commit. If it is destroyed before that,
// it removes them. One thread may use it at a time.
class ExportFile {
 public:
  // With `every_row`, the caller promises to write all rows of a bounded table, in order.
  static absl::StatusOr<std::unique_ptr<ExportFile>> Create(
      const std::string& path, const ExportOptions& options, const TableSpec& spec, bool every_row,
      const formats::Interrupted& interrupted);
  ~ExportFile();

  // Returns a place for temporary files in the export's directory.
  const formats::Scratch& scratch() const { return scratch_; }

  absl::Status Write(const RowBatch& rows);
  // Writes all entries of a sparse variable. Call it only once.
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
  absl::Status OpenWriter(const std::string& path, const ExportOptions& options, bool every_row);
  absl::Status CheckRoom(std::optional<uint64_t> free, uint64_t squeeze) const;
  absl::Status WriteKeys(const RowBatch& rows);
  absl::Status KeysLostError() const;

  const TableSpec spec_;
  ExportResult result_;
  formats::Scratch scratch_;
  std::string made_directory_;                    // It is removed unless Commit succeeds.
  std::vector<std::unique_ptr<Output>> outputs_;  // The first one has the values.
  formats::Sink* keys_ = nullptr;
  std::unique_ptr<formats::RowWriter> writer_;
  ExportParts* parts_ = nullptr;  // It is writer_, in an export to parts, which has no outputs_.
  bool loses_ids_ = false;
};

}  // namespace rowbank::client
