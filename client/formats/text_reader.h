// Reads text that has a row on each line: word2vec, fastText, GloVe, CSV and TSV.
#pragma once

#include <memory>

#include "client/formats/reader.h"

namespace rowbank::formats {

// If the rows have no keys, it goes through the file once to count them.
absl::StatusOr<std::unique_ptr<RowReader>> OpenText(const std::shared_ptr<Source>& source,
                                                    const ReadOptions& options);

}  // namespace rowbank::formats
