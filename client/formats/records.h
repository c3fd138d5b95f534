// Splits delimited text into records and cells.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/io/lines.h"

namespace rowbank::formats {

// As a delimiter, it stands for any run of spaces and tabs. Quotes then mean nothing.
inline constexpr char kBlanks = ' ';

struct Cell {
  // Returns the text with each doubled quote made single.
  std::string Unescaped() const;

  // The cell without its quotes or, if it has none, without the blanks around it.
  std::string_view text;
  bool quoted = false;
};

// Splits one line, in which a quote that is not closed is only a quote. It stops a little past the
// most cells that a row can have.
void SplitLine(std::string_view line, char delimiter, std::vector<Cell>& cells);

// Counts the cells, except for empty ones at the end. A blank line has none.
size_t WidthOf(const std::vector<Cell>& cells);

// Goes through the records of a file, skipping blank lines. A record is one line, or several if a
// quoted cell has line breaks.
class Records {
 public:
  // Many files have keys such as `"` without quotes around them. So unless `strict`, an unclosed
  // quote does not continue a line that ends with a number.
  Records(Lines lines, char delimiter, bool strict)
      : lines_(std::move(lines)), delimiter_(delimiter), strict_(strict) {}

  // Moves to the next record, and returns whether there is one.
  absl::StatusOr<bool> Next();

  // The current record. Both are valid until the next call of Next.
  std::string_view text() const { return joined_.empty() ? lines_.text() : joined_; }
  const std::vector<Cell>& cells() const { return cells_; }
  // The line on which the record starts.
  int64_t line() const { return line_; }
  // The first line of only empty cells that Next passed over to get there, or 0.
  int64_t empty_row() const { return empty_row_; }

 private:
  absl::Status JoinLines();

  Lines lines_;
  const char delimiter_;
  const bool strict_;
  std::string joined_;
  std::vector<Cell> cells_;
  int64_t line_ = 0;
  int64_t empty_row_ = 0;
};

}  // namespace rowbank::formats
