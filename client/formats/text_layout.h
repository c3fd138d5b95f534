// The layout of the rows in a text file. word2vec, GloVe, CSV and TSV differ only in this.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/reader.h"
#include "client/formats/text_sample.h"

namespace rowbank::formats {

// The numbers of rows and of values that word2vec's first line declares.
struct DeclaredShape {
  int64_t line = 0;
  uint64_t rows = 0;
  uint64_t dim = 0;
};

struct TextLayout {
  FileFormat format = FileFormat::kCsv;
  char delimiter = ',';
  char decimal = '.';
  bool guarded = false;      // As in TextSample.
  bool quoted_keys = false;  // Between blanks: all keys have quotes around them.
  bool pointed_ids = false;  // Its keys are ids, written as "7.0".
  std::optional<DeclaredShape> shape = {};
  std::string header = {};  // The header's line, which concatenated files repeat.
  int64_t first_line = 0;   // Rows start here.
  // The number of cells in a row. Between blanks, a key with blanks in it counts as one cell.
  size_t width = 0;
  std::optional<size_t> key_column = {};
  std::vector<size_t> value_columns = {};
  std::vector<std::string> notes = {};
};

// Works out the layout. An ambiguous sample is refused, with the option that would settle it.
absl::StatusOr<TextLayout> FindLayout(TextSample sample, const Source& source,
                                      const ReadOptions& options);

// The step of FindLayout that sets `key_column` and `value_columns`. Each of `rows` has the
// layout's width. So has `names`, unless there is no header.
absl::Status AssignColumns(std::span<const SampleRecord> rows, std::span<const std::string> names,
                           const ReadOptions& options, TextLayout& layout);

// Whether a column of this name is likely to hold keys.
bool IsKeyName(std::string_view name);

}  // namespace rowbank::formats
