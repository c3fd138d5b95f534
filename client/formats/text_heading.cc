// The part of text_layout.h that finds where the rows begin.
#include <algorithm>
#include <set>

#include "client/formats/text_layout.h"
#include "client/formats/vector_cell.h"

namespace rowbank::formats {
namespace {

// How far down a header may stand below lines that have numbers in them.
constexpr size_t kMaxDetailLines = 20;
// The most numbers with which a line such as "1,2,3" may be a row above decimals.
constexpr size_t kMaxCountingRow = 6;

bool HasKeyName(const SampleRecord& line) {
  return std::ranges::any_of(line.cells, IsKeyName, &SampleCell::text);
}

// Whether `line` has a word where `row` has a value, as a header or a row of units does.
bool HasLabel(const SampleRecord& line, const SampleRecord& row) {
  const bool only_words = line.Count(Spelling::kText) == line.cells.size();
  for (size_t i = only_words ? 0 : 1; i < std::min(line.width, row.width); ++i) {
    const bool word = line.cells[i].spelling == Spelling::kText && !IsGarbled(line.cells[i].text);
    if (word && row.cells[i].IsNumber()) return true;
  }
  return false;
}

// R gives no name to the column of the rows' names, nor does pandas between blanks.
bool HasNames(const SampleRecord& line, const SampleRecord& row) {
  if (line.width >= row.width) return line.width <= row.cells.size();
  return line.width + 1 == row.width && row.cells[0].spelling != Spelling::kDecimal &&
         (line.text.starts_with(' ') || (line.width > 1 && !IsKeyName(line.cells[0].text)));
}

std::optional<DeclaredShape> ShapeOf(Sample from, char delimiter, const ReadOptions& options) {
  if (from.empty() || options.format == FileFormat::kGlove || options.header == false) return {};
  std::vector<Cell> cells;
  SplitLine(from[0].text, from[0].width == 1 ? kBlanks : delimiter, cells);
  const auto rows = WidthOf(cells) == 2 ? ParseCount(cells[0].text) : std::nullopt;
  const auto dim = rows ? ParseCount(cells[1].text) : std::nullopt;
  if (!dim || (rows == 0 && from.size() > 1)) return std::nullopt;
  // It may also be the first row of a file of two columns, unless it describes the second row.
  const SampleRecord& next = from[from.size() > 1 ? 1 : 0];
  const bool describes =
      from.size() == 1 || next.Numbers() < 2 || next.cells[1].length > 0 ||
      ((dim == 1 || dim == 2) && next.cells[2 - *dim].spelling == Spelling::kDecimal);
  const bool may_be_row =
      from[0].width == 2 && next.width == 2 && (delimiter != kBlanks || !describes);
  if (may_be_row && options.format != FileFormat::kWord2vec) return std::nullopt;
  return DeclaredShape{from[0].line, *rows, *dim};
}

// Whether a line with numbers in it names the columns, as pandas's "0,1,2" does. Unset if it may.
std::optional<bool> IsNumberedHeader(const SampleRecord& line, Sample rows) {
  std::set<uint64_t> numbers;
  bool over_decimals = !rows.empty();
  for (size_t i = 0; i < line.width; ++i) {
    const std::optional<uint64_t> number = ParseCount(line.cells[i].text);
    if (number) numbers.insert(*number);
    for (const SampleRecord& row : number ? rows : Sample()) {
      over_decimals &= i < row.width && row.cells[i].spelling != Spelling::kInteger;
    }
  }
  const size_t count = numbers.size();
  const bool gaps = line.Count(Spelling::kEmpty) > (count > 1 && line.cells.back().text.empty());
  if (count == 0 || count != line.Numbers() || line.Count(Spelling::kMissing) > 0) return false;
  if (gaps) return line.cells[0].text.empty();  // pandas leaves its index without a name.
  const bool from_zero = *numbers.rbegin() == count - 1;
  const bool counts = from_zero || (*numbers.begin() == 1 && *numbers.rbegin() == count);
  const bool named = HasKeyName(line);
  if (named && from_zero) return true;
  if (rows.empty()) return false;
  const bool over_ids = !line.cells[0].IsNumber() && rows[0].Numbers() == rows[0].width;
  const bool decimals = rows.back().Count(Spelling::kDecimal) > 0;
  // A row that is typed by hand may well be "cat,0,1,2".
  const bool typed = count < line.width && HasShortNumbers(rows);
  if (named && (over_decimals || over_ids)) return true;
  if (from_zero && (line.width < rows[0].width || over_ids)) return true;
  if (from_zero && over_decimals && count > 1 && !typed) return true;
  if (counts && decimals && count > kMaxCountingRow) return true;
  const bool like_years = over_decimals && *numbers.rbegin() >= 10;
  const bool may =
      from_zero || over_ids || (decimals && (named || (count > 1 && (counts || like_years))));
  return may ? std::nullopt : std::optional(false);
}

// Whether the last of some lines of words is a row that has lost its values, as "cat,," or
// "cat,OOV" has, rather than a header, a row of units, or a title that stands `apart` from `rows`.
bool EndsWithDamagedRow(Sample words, Sample rows, bool apart) {
  const SampleRecord& line = words.back();
  if (line.cells.size() != rows[0].cells.size()) return false;
  if (!HasLabel(line, rows[0])) return !apart || words[0].width > 1;
  const std::string key = Lowered(line.cells[0].text);
  const bool units = key.empty() || key.find_first_of("([-") == 0 || key.starts_with("unit");
  if (words.size() == 1 || units || HasKeyName(line)) return false;
  return words.rbegin()[1].width == line.width && HasLabel(words.rbegin()[1], rows[0]);
}

// Counts the lines above the first that has values.
size_t SkipWords(Sample sample, char delimiter, const ReadOptions& options) {
  size_t first = 0;
  size_t widest = 0;
  for (size_t i = 0; i < sample.size() && (i == first || i < kMaxDetailLines); ++i) {
    const SampleRecord& line = sample[i];
    const Sample below = sample.subspan(i + 1);
    // Between blanks, the numbers in a sentence are cells.
    const bool sentence =
        delimiter == kBlanks && line.Count(Spelling::kText) > 1 &&
        (ShapeOf(below, delimiter, options) ||
         (line.Count(Spelling::kDecimal) == 0 && line.Numbers() < sample.back().Numbers()));
    // Details such as "Rows,3" may stand above a header that is wider than they are.
    const bool header = line.width > widest && !below.empty() && line.width == below[0].width;
    if (i == first ? line.Numbers() == 0 || sentence : line.Numbers() == 0 && header) first = i + 1;
    if (i >= first) widest = std::max(widest, line.width);
  }
  const Sample rows = sample.subspan(first);
  if (rows.empty() || ShapeOf(rows, delimiter, options)) return first;
  if (IsNumberedHeader(rows[0], rows.subspan(1)) == true) return first;
  const bool apart = rows[0].after_gap && (rows.size() == 1 || !rows[1].after_gap);
  while (first > 0 && EndsWithDamagedRow(sample.first(first), rows, apart)) --first;
  return first;
}

}  // namespace

bool FindHeading(Sample sample, const ReadOptions& options, bool as_header, TextLayout& layout) {
  size_t first = options.header == false ? 0 : SkipWords(sample, layout.delimiter, options);
  if (layout.guarded) first = 1;
  layout.shape = ShapeOf(sample.subspan(first), layout.delimiter, options);
  // Of several lines of names, as with a row of units, the fullest is the header.
  const auto rank = [](const SampleRecord& line) {
    return std::pair(HasKeyName(line), line.cells.size() - line.Count(Spelling::kEmpty));
  };
  for (const SampleRecord& line : sample.first(layout.shape ? 0 : first)) {
    const bool names =
        first == sample.size() || (line.Numbers() == 0 && HasNames(line, sample[first]));
    if (names && (!layout.header || rank(line) > rank(*layout.header))) layout.header = line;
  }
  for (const SampleRecord& line : sample.first(first)) {
    if (!layout.header || line.line != layout.header->line) layout.titles.push_back(line);
  }
  std::optional<bool> header = false;
  if (!layout.shape && !layout.header && first < sample.size() &&
      options.format != FileFormat::kGlove) {
    header = options.header ? options.header
                            : IsNumberedHeader(sample[first], sample.subspan(first + 1));
  }
  if (header.value_or(as_header)) layout.header = sample[first];
  if (header.value_or(as_header) || layout.shape) ++first;
  if (first > 0) layout.first_line = sample[first - 1].line + 1;
  for (const SampleRecord& row : sample.subspan(first)) {
    if (!layout.RepeatsHeader(row.text)) layout.rows.push_back(row);
  }
  return !header;
}

}  // namespace rowbank::formats
