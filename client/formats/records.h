// Splits delimited text into records and cells.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/io/lines.h"

namespace rowbank::formats {

// As a delimiter, it stands for any run of spaces and tabs.
inline constexpr char kBlanks = ' ';

// Says whether quotes, and the brackets of a vector, hold a cell together.
enum class Quoting {
  kNone,
  // Many files have keys such as `"` without quotes around them. So an unclosed quote does not
  // continue a line that looks like a whole row.
  kLenient,
  kStrict,
};

struct Cell {
  // Returns the text with each doubled quote made single.
  std::string Unescaped() const;

  // The cell without its quotes or, if it has none, without the blanks around it.
  std::string_view text;
  bool quoted = false;
};

// Splits one line at every delimiter, also within quotes. It stops a little past the most cells
// that a row can have.
void SplitLine(std::string_view line, char delimiter, std::vector<Cell>& cells);

// Returns the place of the first quote from `at` on that is not doubled, or npos.
size_t FindClosingQuote(std::string_view text, size_t at);

// Counts the cells, except for empty ones at the end. A blank line has none.
size_t WidthOf(const std::vector<Cell>& cells);

// Whether a line begins with '#', and not with a spreadsheet's error. A key may begin so too.
bool IsMarkedAsRemark(std::string_view line);

// Whether enough of a file's first records have been read to work out its layout.
constexpr bool IsFullSample(size_t records, size_t bytes) {
  return records >= 200 || (records >= 8 && bytes >= size_t{512} << 10);
}

// Goes through the records of a file, skipping blank lines. A record is one line, or several if a
// cell in quotes or brackets has line breaks.
class Records {
 public:
  Records(Lines lines, char delimiter, Quoting quoting)
      : lines_(std::move(lines)), delimiter_(delimiter), quoting_(quoting) {}

  // Moves to the next record, and returns whether there is one.
  absl::StatusOr<bool> Next();

  // The current record. Both are valid until the next call of Next.
  std::string_view text() const { return joined_.empty() ? lines_.text() : joined_; }
  const std::vector<Cell>& cells() const { return cells_; }
  // The line on which the record starts.
  int64_t line() const { return line_; }
  // The last line of only empty cells that the latest call of Next passed over, or 0.
  int64_t empty_row() const { return empty_row_; }
  // Likewise for a blank line.
  int64_t blank_line() const { return blank_line_; }

 private:
  absl::StatusOr<bool> IsStrayQuote(size_t last_width);
  absl::Status JoinLines(char closing);

  Lines lines_;
  const char delimiter_;
  const Quoting quoting_;
  std::string joined_;
  std::vector<Cell> cells_;
  int64_t line_ = 0;
  int64_t empty_row_ = 0;
  int64_t blank_line_ = 0;
};

}  // namespace rowbank::formats
