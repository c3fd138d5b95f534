// Reads text that has a row on each line: word2vec, fastText, GloVe, CSV and TSV.
#pragma once

#include <memory>

#include "client/formats/reader.h"
#include "client/formats/text_layout.h"

namespace rowbank::formats {

// If the rows have no keys, it goes through the file once to count them.
absl::StatusOr<std::unique_ptr<RowReader>> OpenText(const std::shared_ptr<Source>& source,
                                                    ReadOptions options);

// What FindLayout needs of the reader.

Records RecordsOf(const Lines& start, const TextLayout& layout);
// Replaces `rows` with those of the layout's sample.
absl::Status ReadSample(const Lines& start, const TextLayout& layout, ReadOptions options,
                        Rows& rows);
bool HaveSameRows(const Rows& one, const Rows& other);
// Gives columns to the layout of a file that has only a heading, if that is meant to be empty.
absl::Status CompleteWithoutRows(const SampleRecord& last, const ReadOptions& options,
                                 TextLayout& layout);

}  // namespace rowbank::formats
