// JSON Lines: an object on each line, whose fields are the columns.
#pragma once

#include <memory>

#include "client/formats/reader.h"
#include "client/formats/writer.h"

namespace rowbank::formats {

absl::StatusOr<bool> IsJsonLines(const std::shared_ptr<Source>& source, const ReadOptions& options);

// If the rows have no keys, it goes through the file once to count them.
absl::StatusOr<std::unique_ptr<RowReader>> OpenJsonLines(const std::shared_ptr<Source>& source,
                                                         const ReadOptions& options);

std::unique_ptr<RowWriter> MakeJsonLinesWriter(Sink& sink, const WriteOptions& options);

}  // namespace rowbank::formats
