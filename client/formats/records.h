// Text, cut into cells.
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
  // With each doubled quote single again.
  std::string Unescaped() const;

  // Without its quotes or, if it has none, without the blanks around it.
  std::string_view text;
  bool quoted = false;
};

// Splits one line, in which a quote that is not closed is only a quote. It stops a little past the
// most cells that a row can have.
void SplitLine(std::string_view line, char delimiter, std::vector<Cell>& cells);

// Without the empty ones at the end, so none for a blank line.
size_t WidthOf(const std::vector<Cell>& cells);

// The lines of a file that are not blank. A quoted cell may go on over several.
class Records {
 public:
  // Many files have keys such as `"` without quotes around them. So unless `strict`, an open quote
  // does not hold a line that looks whole without it.
  Records(Lines lines, char delimiter, bool strict)
      : lines_(std::move(lines)), delimiter_(delimiter), strict_(strict) {}

  // Whether there was another.
  absl::StatusOr<bool> Next();

  // These two last until Next.
  std::string_view text() const { return joined_.empty() ? lines_.text() : joined_; }
  const std::vector<Cell>& cells() const { return cells_; }
  // Where it starts.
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
