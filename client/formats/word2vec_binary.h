// word2vec's binary format: a line with the numbers of rows and of values, and then for each row
// its key, a space, its values and perhaps a newline. The values are float32, or in some files
// float64, and nothing says which.
#pragma once

#include <memory>

#include "client/formats/reader.h"
#include "client/formats/writer.h"

namespace rowbank::formats {

absl::StatusOr<bool> IsWord2vecBinary(Source& source, const ReadOptions& options);

absl::StatusOr<std::unique_ptr<RowReader>> OpenWord2vecBinary(const std::shared_ptr<Source>& source,
                                                              const ReadOptions& options);

// Writes rows that follow a Word2vecHeader, with float32 values.
absl::Status WriteWord2vecBinaryRows(const WriteOptions& options, const RowBatch& rows, Sink& sink);

}  // namespace rowbank::formats
