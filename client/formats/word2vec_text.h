// Writes word2vec's text, and GloVe's, which lacks its first line. text_reader.h reads them.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "client/formats/writer.h"

namespace rowbank::formats {

// The first line, of the binary format too.
std::string Word2vecHeader(int64_t rows, int dim);

// Appends the key of row `i` and a space. These formats have no quotes, so it refuses a key that
// other programs would split.
absl::Status AppendWord(const RowBatch& rows, size_t i, std::string& text);

std::unique_ptr<RowWriter> MakeWord2vecWriter(Sink& sink, const WriteOptions& options);
std::unique_ptr<RowWriter> MakeGloveWriter(Sink& sink, const WriteOptions& options);

}  // namespace rowbank::formats
