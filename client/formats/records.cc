#include "client/formats/records.h"

#include <algorithm>

#include "client/formats/numbers.h"
#include "client/formats/vector_cell.h"
#include "core/status.h"
#include "rowbank/spec.h"

namespace rowbank::formats {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxCells = kMaxDim + 1024;
constexpr int kMaxBrokenCells = 16;  // In one record.

// What a line has left open.
struct Unclosed {
  char closing = 0;  // The quote or bracket that is missing, if any.
  bool vector = false;
};

inline size_t EndOfCell(std::string_view line, size_t at, char delimiter) {
  if (delimiter != kBlanks) return std::min(line.find(delimiter, at), line.size());
  while (at < line.size() && !IsBlank(line[at])) ++at;
  return at;
}

// Extends a cell that begins with a quote, or with the bracket of a vector, to the closing one.
Unclosed Extend(std::string_view line, char delimiter, Cell& cell, size_t& end) {
  const size_t first = cell.text.data() - line.data();
  const bool quoted = line[first] == '"';
  const bool vector = OpensVector(line.substr(quoted ? first + 1 : first));
  // A bracket that starts a line, and is not closed on it, is a key.
  if (!quoted && (!vector || (first == 0 && line.find(']') == kNone))) return {};
  const size_t close = quoted ? FindClosingQuote(line, first + 1) : line.find(']', first);
  if (close == kNone) return {quoted ? '"' : ']', vector};
  const size_t next = EndOfCell(line, close + 1, delimiter);
  if (quoted && !Trimmed(line.substr(close + 1, next - close - 1)).empty()) return {};
  cell = quoted ? Cell{line.substr(first + 1, close - first - 1), /*quoted=*/true}
                : Cell{Trimmed(line.substr(first, next - first))};
  end = next;
  return {};
}

Unclosed Split(std::string_view line, char delimiter, Quoting quoting, std::vector<Cell>& cells) {
  cells.clear();
  Unclosed open;
  bool extends = quoting != Quoting::kNone;
  for (size_t at = 0; at <= line.size() && cells.size() < kMaxCells;) {
    if (delimiter == kBlanks) {
      while (at < line.size() && IsBlank(line[at])) ++at;
      if (at == line.size()) break;
    }
    size_t end = EndOfCell(line, at, delimiter);
    const std::string_view text = Trimmed({line.data() + at, end - at});
    Cell& cell = cells.emplace_back();
    cell.text = text;
    if (extends && !text.empty() && (text[0] == '"' || text[0] == '[')) {
      open = Extend(line, delimiter, cell, end);
      extends = open.closing == 0;
    }
    at = end + 1;
  }
  return open;
}

}  // namespace

std::string Cell::Unescaped() const {
  if (!quoted) return std::string(text);
  std::string plain;
  for (size_t i = 0; i < text.size(); i += text[i] == '"' ? 2 : 1) plain += text[i];
  return plain;
}

void SplitLine(std::string_view line, char delimiter, std::vector<Cell>& cells) {
  Split(line, delimiter, Quoting::kNone, cells);
}

size_t FindClosingQuote(std::string_view text, size_t at) {
  while ((at = text.find('"', at)) != kNone && text.substr(at).starts_with("\"\"")) at += 2;
  return at;
}

size_t WidthOf(const std::vector<Cell>& cells) {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].text.empty()) --width;
  return width;
}

bool IsMarkedAsRemark(std::string_view line) {
  return line.starts_with('#') &&
         SpellingOf(line.substr(0, line.find_first_of(",;|\t "))) != Spelling::kMissing;
}

// The line must look like a whole row, and the next few must not close the quote.
absl::StatusOr<bool> Records::IsStrayQuote(size_t last_width) {
  const size_t width = std::max<size_t>(WidthOf(cells_), 1);
  const bool fits = delimiter_ == kBlanks || last_width < 2 || width == last_width;
  const std::string_view last = cells_[width - 1].text;
  const bool whole = width > 1 && fits && !last.starts_with('"') &&
                     (SpellingOf(last) >= Spelling::kInteger || SpellingOfVector(last).length > 0);
  if (!whole) return text().starts_with("# ");
  // Vocabularies, whose words may begin and end with quotes, have blanks or tabs between cells.
  if (IsBlank(delimiter_) || width > 3 || std::ranges::count(cells_, "\"", &Cell::text) > 0)
    return true;
  RB_ASSIGN_OR_RETURN(const std::string_view next, lines_.Following(1024));
  Split(text(), delimiter_, quoting_, cells_);
  const size_t close = FindClosingQuote(next, 0);
  const std::string_view before = next.substr(0, close);
  return close == kNone || before.empty() || before.ends_with('\n') ||
         std::ranges::count(before, '\n') > 3 || !next.substr(close + 1).starts_with(delimiter_);
}

absl::StatusOr<bool> Records::Next() {
  empty_row_ = blank_line_ = 0;
  const size_t last_width = cells_.size();
  do {
    joined_.clear();
    RB_ASSIGN_OR_RETURN(const bool more, lines_.Next());
    if (!more) return false;
    line_ = lines_.number();
    const Unclosed open = Split(lines_.text(), delimiter_, quoting_, cells_);
    bool joins = open.closing != 0;
    if (joins && quoting_ == Quoting::kLenient && !open.vector) {
      RB_ASSIGN_OR_RETURN(const bool stray, IsStrayQuote(last_width));
      joins = !stray;
    }
    if (joins) RB_RETURN_IF_ERROR(JoinLines(open.closing));
    // Between single blanks, that is how a row of missing values looks.
    const bool spaces = delimiter_ == kBlanks && last_width > 1 && text().size() + 1 == last_width;
    const bool has_cells = cells_.size() > 1 || (cells_.size() == 1 && cells_[0].quoted) || spaces;
    if (WidthOf(cells_) == 0) (has_cells ? empty_row_ : blank_line_) = line_;
  } while (WidthOf(cells_) == 0);
  if (cells_.size() < kMaxCells) return true;
  return Fault("line %d has more than %d values, which is the limit", line_, kMaxDim);
}

absl::Status Records::JoinLines(char closing) {
  joined_ = lines_.text();
  for (int closed = 0; joined_.size() < kMaxLineBytes && closed < kMaxBrokenCells;) {
    joined_ += lines_.ending();
    RB_ASSIGN_OR_RETURN(const bool more, lines_.Next());
    if (!more) break;
    const std::string_view line = lines_.text();
    joined_ += line;
    if ((closing == '"' ? FindClosingQuote(line, 0) : line.find(closing)) == kNone) continue;
    closing = Split(joined_, delimiter_, quoting_, cells_).closing;
    if (closing == 0) return absl::OkStatus();
    ++closed;
  }
  return Fault("line %d has a %s that is never closed", line_,
               closing == '"' ? "quote" : "bracket");
}

}  // namespace rowbank::formats
