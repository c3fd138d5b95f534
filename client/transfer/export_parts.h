// An export to a directory of files, each with some of the rows.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "client/formats/writer.h"
#include "client/io/files.h"

namespace rowbank::client {

// Writes into a hidden directory, which gets its name in Commit. If it is destroyed before that, it
// removes the directory, and if it is killed, the next export beside it does. It replaces only a
// directory that has nothing but an export's parts.
class ExportParts : public formats::RowWriter {
 public:
  static absl::StatusOr<std::unique_ptr<ExportParts>> Create(const std::string& path,
                                                             FileFormat format, int64_t part_rows,
                                                             const formats::WriteOptions& options);
  ~ExportParts() override;

  absl::Status Write(const RowBatch& rows) override;
  absl::Status Finish() override;
  absl::Status Commit();

  uint64_t bytes() const { return bytes_; }
  std::optional<uint64_t> FreeBytes() const { return file_->FreeBytes(); }

 private:
  ExportParts(std::string path, FileFormat format, int64_t part_rows, formats::WriteOptions options)
      : path_(std::move(path)),
        format_(format),
        part_rows_(part_rows),
        options_(std::move(options)) {}

  absl::Status BeginPart();

  const std::string path_;
  const FileFormat format_;
  const int64_t part_rows_;
  const formats::WriteOptions options_;
  std::string hidden_;
  std::optional<File> lock_;  // Tells other exports that the hidden directory is in use.
  std::unique_ptr<formats::OutputFile> file_;
  std::unique_ptr<formats::RowWriter> writer_;
  int64_t parts_ = 0;
  int64_t room_ = 0;  // For rows, in the current part.
  uint64_t bytes_ = 0;
};

}  // namespace rowbank::client
