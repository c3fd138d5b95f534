// The layout of the rows in a text file. word2vec, GloVe, CSV and TSV differ only in this.
#pragma once

#include <optional>
#include <vector>

#include "client/formats/text_sample.h"

namespace rowbank::formats {

// The numbers of rows and of values that word2vec's first line declares.
struct DeclaredShape {
  int64_t line = 0;
  uint64_t rows = 0;
  uint64_t dim = 0;
};

struct TextLayout {
  // Files that were joined do. But "0,1" among integers is a row.
  bool RepeatsHeader(std::string_view line) const {
    return header && line == header->text &&
           (header->Numbers() < header->width || rows.empty() ||
            rows[0].Count(Spelling::kDecimal) > 0);
  }

  char delimiter = ',';
  bool guarded = false;  // The keys are written as in client/formats/delimited.h.
  std::optional<DeclaredShape> shape = {};
  std::optional<SampleRecord> header = {};
  std::vector<SampleRecord> titles = {};
  int64_t first_line = 1;  // Every record from here on is a row or a remark.
  std::vector<Column> columns = {};
  ColumnChoice choice = {};
  std::vector<SampleRecord> rows = {};  // Those of the sample that have a cell for each column.
};

// Tries each layout on the first lines. If several fit and give different tables, it refuses, with
// the options that select each. If none fits, it returns the fault in the likeliest.
absl::StatusOr<TextLayout> FindLayout(const Lines& start, bool guarded, const ReadOptions& options);

// The step of FindLayout that parts the sample into the heading and `rows`. It returns whether the
// first row may also be a header, as "cat,1,2,3" may, and then takes it for one if `as_header`.
bool FindHeading(Sample sample, const ReadOptions& options, bool as_header, TextLayout& layout);

}  // namespace rowbank::formats
