// Parquet and Arrow files, which an ArrowWorker decodes and encodes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/formats/reader.h"
#include "client/formats/writer.h"

namespace rowbank::formats {

constexpr bool NeedsArrow(std::optional<FileFormat> format) {
  return format == FileFormat::kParquet || format == FileFormat::kArrow;
}

// Returns kParquet, kArrow or nothing.
std::optional<FileFormat> ArrowFormatOf(std::string_view start);

// A source that is not a plain file is first copied to one.
absl::StatusOr<std::unique_ptr<RowReader>> OpenArrow(std::shared_ptr<Source> source,
                                                     const ReadOptions& options);
absl::StatusOr<std::unique_ptr<RowReader>> OpenArrowParts(const std::string& directory,
                                                          const ReadOptions& options);

// It needs `options.arrow`, which serves one writer after another.
absl::StatusOr<std::unique_ptr<RowWriter>> MakeArrowWriter(FileFormat format, Sink& sink,
                                                           const WriteOptions& options);

}  // namespace rowbank::formats
