// Writes word2vec's text, and GloVe's, which lacks its first line. text_reader.h reads them.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "client/formats/writer.h"

namespace rowbank::formats {

// Returns the first line of a word2vec file, whether it is text or binary.
std::string Word2vecHeader(const WriteOptions& options, int64_t rows);

// Appends the key of row `i` and a space. These formats have no quotes, so it refuses a key that
// other programs would split.
absl::Status AppendWord(const RowBatch& rows, size_t i, std::string& text);

absl::Status WriteWord2vecRows(const WriteOptions& options, const RowBatch& rows, Sink& sink);
std::unique_ptr<RowWriter> MakeGloveWriter(Sink& sink, const WriteOptions& options);

}  // namespace rowbank::formats
