#include "client/formats/text_layout.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_split.h"
#include "client/formats/column_options.h"
#include "client/formats/names.h"
#include "client/formats/text_reader.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// The file as one delimiter reads it, with or without a header.
struct Attempt {
  TextLayout layout;
  const char* header = "";  // The option that says whether there is a header, if that is unclear.
  size_t numbers = 0;       // How many it finds in the sample.
  size_t leniency = 0;      // How many lines and columns it must pass over unexplained.
  std::vector<ColumnChoice> choices = {};
  Rows rows = {};  // The sample, as one of the choices reads it.
  absl::Status status = absl::OkStatus();
};

// A GloVe key may have blanks in it, so a row's width goes by the numbers at the ends of the lines.
void JoinKeys(const ReadOptions& options, TextLayout& layout) {
  std::map<size_t, size_t> votes;
  size_t width = 0;
  size_t words = 0;
  for (const SampleRecord& row : layout.rows) {
    size_t own = 1;
    while (own < row.width && row.cells[row.width - own].spelling != Spelling::kText) ++own;
    if ((votes[own] += own == row.width ? 2 : 1) > votes[width]) width = own;
    words += row.cells[0].IsNumber() && options.format != FileFormat::kGlove ? 0 : 1;
  }
  const size_t declared = layout.shape ? layout.shape->dim + 1 : 0;
  if (std::ranges::count(layout.rows, declared, &SampleRecord::width) > 0) width = declared;
  if (options.dim > 0 && options.values.empty()) width = std::min<size_t>(width, options.dim + 1);
  if ((layout.header && layout.header->width > width) || 2 * words < layout.rows.size()) return;
  for (SampleRecord& row : layout.rows) {
    if (row.width <= width) continue;
    const auto end = row.cells.end() - static_cast<ptrdiff_t>(width - 1);
    for (auto word = row.cells.begin() + 1; word != end; ++word)
      row.cells[0].text += ' ' + word->text;
    row.cells.erase(row.cells.begin() + 1, end);
    row.cells[0].spelling = Spelling::kText;
    row.width = width;
  }
  std::ranges::stable_partition(layout.rows, [&](auto& row) { return row.width == width; });
}

absl::Status FindColumns(TextLayout& layout) {
  const SampleRecord& first = layout.rows[0];
  const size_t names = layout.header ? layout.header->width : 0;
  size_t width = std::min(names, first.cells.size());
  for (const SampleRecord& row : layout.rows) {
    if (row.cells.size() == first.cells.size()) width = std::max(width, row.width);
  }
  layout.columns.resize(width);
  for (size_t i = 0; i < width && names > 0 && names <= width; ++i) {
    const std::string name = i + names < width ? "" : layout.header->cells[i + names - width].text;
    // Between blanks, a title such as "Word vectors" may have as many words as there are columns.
    const bool value =
        first.cells[i].spelling == Spelling::kDecimal && !ParseWhole(first.cells[i].text);
    layout.columns[i].name = layout.delimiter == kBlanks && value && IsKeyName(name) ? "?" : name;
  }
  std::erase_if(layout.rows,
                [&](auto& row) { return row.width > width || row.cells.size() < width; });
  DescribeCells(layout.rows, layout.columns);
  if (layout.header || layout.shape || layout.titles.empty() || layout.delimiter == kBlanks ||
      layout.titles.back().width < 3) {
    return absl::OkStatus();
  }
  return Fault("line %d has %s, but the header on line %d has %d", layout.rows[0].line,
               Counted(width, "cell"), layout.titles.back().line, layout.titles.back().width);
}

// Whether a value has stuck to a text, as in "101:0.25", which shows that the delimiter is wrong.
bool HidesValue(const SampleCell& cell, char delimiter, bool integers_too) {
  const std::string& text = cell.text;
  const std::vector<std::string> pieces = absl::StrSplit(text, absl::ByAnyChar(",;|:=\t \x01"));
  if (pieces.size() < 2 || pieces[0].empty() || cell.quoted) return false;
  const auto is_decimal = [](auto& piece) { return SpellingOf(piece) == Spelling::kDecimal; };
  if (std::ranges::any_of(pieces, is_decimal)) return true;
  if (pieces.back().empty()) return delimiter == kBlanks;
  const char mark = text[text.size() - pieces.back().size() - 1];
  return ParseId(pieces.back()) &&
         (integers_too || mark == ';' || mark == '\t' || (mark == ' ' && ParseId(pieces[0])));
}

// Judges a delimiter by the cells that it makes, where no header or option vouches for it.
absl::Status JudgeCells(const ReadOptions& options, Attempt& attempt) {
  const auto& [columns, rows] = std::tie(attempt.layout.columns, attempt.layout.rows);
  const char delimiter = attempt.layout.delimiter;
  const SampleCell& last = rows[0].cells[columns.size() - 1];
  const bool integers = last.bare && columns.back().kind == Column::Kind::kIntegers;
  for (size_t i = 0, texts = 0; i < columns.size(); ++i) {
    // "item 5,0.5" is more likely to have the key "item 5" than the value 5.
    const auto begins_with_id = [&](const auto& row) {
      const std::string& text = row.cells[i].text;
      return row.cells[i].bare && ParseId(text.substr(0, text.find_first_of(",;| \t")));
    };
    if (!integers && std::ranges::all_of(rows, begins_with_id)) ++attempt.leniency;
    if (rows[0].cells[i].bare && i + 1 < columns.size() && last.spelling != Spelling::kText &&
        !attempt.layout.header && !rows[0].cells[i].quoted) {
      return Fault("line %d has two kinds of separators between its values", rows[0].line);
    }
    if (columns[i].kind != Column::Kind::kText) continue;
    if (texts++ > 0) ++attempt.leniency;
    const auto hides = [&](auto& row) { return HidesValue(row.cells[i], delimiter, integers); };
    // In a file that is named as CSV, a key may be "Python 3.9".
    const bool phrase = !IsDigit(columns[i].first[0]) && columns[i].first.find(' ') < SIZE_MAX;
    if (phrase && delimiter == ',' && options.format_of_path == FileFormat::kCsv) continue;
    if (2 * std::ranges::count_if(rows, hides) <= std::ssize(rows)) continue;
    return Fault("line %d: %s may be a key, or a key and a value: --delimiter says which",
                 rows[0].line, Quoted(columns[i].first));
  }
  return absl::OkStatus();
}

// Finds the columns and the choices among them, and reads the sample by those.
absl::Status Try(const Lines& start, ReadOptions options, Attempt& attempt) {
  TextLayout& layout = attempt.layout;
  if (options.format == FileFormat::kWord2vec && !layout.shape) {
    return Fault("a word2vec file begins with its numbers of rows and of values");
  }
  if (layout.delimiter == kBlanks) JoinKeys(options, layout);
  RB_RETURN_IF_ERROR(FindColumns(layout));
  const std::vector<Column>& columns = layout.columns;
  attempt.leniency = layout.titles.size() + (options.decimal == layout.delimiter ? 1 : 0);
  // "1,5" alone on its line is two numbers, unless it is below a single name.
  const auto has_comma = [](const auto& line) { return line.text.find(',') != std::string::npos; };
  if (columns.size() == 1 && columns[0].length == 0 && !options.decimal && !options.delimiter &&
      std::ranges::any_of(layout.header ? Sample(&*layout.header, 1) : layout.rows, has_comma)) {
    return Fault("if the commas in the file's one column mark decimals, give --decimal=,");
  }
  // word2vec and GloVe say themselves where the keys and the values are.
  if ((layout.shape || options.format == FileFormat::kGlove) && columns.size() > 1) {
    const bool keyless = layout.shape && layout.shape->dim == columns.size() &&
                         columns[0].kind == Column::Kind::kDecimals;
    if (options.key_column.empty()) options.key_column = keyless ? "none" : "#1";
    if (options.values.empty()) options.values = {options.key_column == "none" ? "#1-" : "#2-"};
  } else if (!options.delimiter && (!layout.header || layout.delimiter == kBlanks)) {
    RB_RETURN_IF_ERROR(JudgeCells(options, attempt));
  }
  absl::StatusOr<std::vector<ColumnChoice>> choices = FindChoices(columns, options);
  RB_RETURN_IF_ERROR(AtLine(layout.rows[0].line, choices.status()));
  attempt.choices = *std::move(choices);
  // Damage that one choice leaves out must not decide for that one, so all stay if any reads.
  absl::Status status;
  for (const ColumnChoice& choice : attempt.choices) {
    layout.choice = choice;
    const absl::Status read = ReadSample(start, layout, options, attempt.rows);
    if (read.ok()) return read;
    status.Update(read);
  }
  return status;
}

// Leaves out the lines that begin with '#', unless they are the rows, or the names of the columns.
void DropRemarks(char delimiter, std::vector<SampleRecord>& sample) {
  const auto is_remark = [](const SampleRecord& line) { return IsMarkedAsRemark(line.text); };
  const auto is_row = [&](const auto& line) { return !is_remark(line) && line.Numbers() > 0; };
  const auto row = std::ranges::find_if(sample, is_row);
  if (row == sample.end()) return;
  if (row != sample.begin() && std::all_of(sample.begin(), row, is_remark)) {
    SampleRecord names = row[-1];
    names.cells[0].text = Trimmed(std::string_view(names.cells[0].text).substr(1));
    if (names.cells[0].text.empty() && delimiter == kBlanks) names.cells.erase(names.cells.begin());
    names.width = names.cells.size();
    names.text = " ";
    const bool fits = names.width == row->width && names.Count(Spelling::kDecimal) == 0;
    if (fits && SpellingOf(names.cells[0].text) == Spelling::kText) row[-1] = names;
  }
  std::erase_if(sample, [&, width = row->width](const SampleRecord& line) {
    return is_remark(line) &&
           (line.width != width || line.Count(Spelling::kDecimal) + 1 < std::max<size_t>(width, 2));
  });
}

void AddAttempts(const Lines& start, const ReadOptions& options, const TextLayout& syntax,
                 std::vector<Attempt>& attempts) {
  auto sample = TakeSample(RecordsOf(start, syntax), options.decimal);
  if (!sample.ok()) return attempts.push_back({.layout = syntax, .status = sample.status()});
  if (sample->empty()) return;
  DropRemarks(syntax.delimiter, *sample);
  for (const bool as_header : {false, true}) {
    Attempt attempt = {.layout = syntax};
    const bool unclear = FindHeading(*sample, options, as_header, attempt.layout);
    const std::vector<SampleRecord>& rows = attempt.layout.rows;
    // Between tabs, an empty cell is a missing value, which a run of blanks would hide.
    const auto has_tab = [](auto& row) { return Trimmed(row.text).find('\t') < row.text.size(); };
    const bool may_be_tsv = syntax.delimiter == kBlanks && !options.delimiter;
    if (may_be_tsv && !attempt.layout.shape && std::ranges::all_of(rows, has_tab)) return;
    for (const SampleRecord& row : rows) {
      attempt.numbers += row.Numbers() + std::max<size_t>(row.cells[row.width - 1].length, 1) - 1;
    }
    if (attempt.layout.shape) ++attempt.numbers;
    attempt.status = rows.empty() ? CompleteWithoutRows(sample->back(), options, attempt.layout)
                                  : Try(start, options, attempt);
    if (unclear) attempt.header = as_header ? " --header=yes" : " --header=no";
    attempts.push_back(std::move(attempt));
    if (!unclear) return;
  }
}

}  // namespace

absl::StatusOr<TextLayout> FindLayout(const Lines& start, bool guarded,
                                      const ReadOptions& options) {
  const bool words =
      options.format == FileFormat::kWord2vec || options.format == FileFormat::kGlove;
  std::vector<Attempt> attempts;
  for (const char delimiter :
       options.delimiter ? std::string(1, *options.delimiter) : (words ? "\t " : ",;\t| :")) {
    AddAttempts(start, options, {.delimiter = delimiter, .guarded = guarded}, attempts);
  }
  if (attempts.empty()) return Fault("the file has nothing but separators");
  // The rows of a damaged file must not pass for a long title above a few that fit by chance.
  for (Attempt& one : attempts) {
    for (const Attempt& other : attempts) {
      const bool earlier = other.layout.first_line + 1 < one.layout.first_line ||
                           (other.layout.first_line < one.layout.first_line && !one.layout.header);
      const bool better = other.numbers >= (other.layout.header ? 1 : one.numbers);
      if (earlier && better && !one.layout.shape) one.status.Update(other.status);
    }
  }
  // First come those that fit and explain the most, or if none fits, that with the most numbers.
  std::ranges::stable_sort(attempts, {}, [](const Attempt& one) {
    return one.status.ok() ? std::pair(0, one.leniency) : std::pair(1, SIZE_MAX - one.numbers);
  });
  RB_RETURN_IF_ERROR(attempts[0].status);
  std::vector<const Attempt*> fitting;
  for (const Attempt& one : attempts) {
    const auto same = [&](const Attempt* other) {
      return one.choices.size() <= 1 && HaveSameRows(one.rows, other->rows);
    };
    const bool fits = one.status.ok() && one.leniency == attempts[0].leniency;
    if (fits && std::ranges::none_of(fitting, same)) fitting.push_back(&one);
  }
  if (fitting.size() == 1 && attempts[0].choices.size() <= 1) return std::move(attempts[0].layout);
  const bool by_delimiter = fitting.back()->layout.delimiter != fitting[0]->layout.delimiter;
  std::string shown;
  for (const Attempt* one : fitting) {
    const std::string delimiter = " --delimiter=" + NameOfDelimiter(one->layout.delimiter);
    shown += ShowChoices(one->layout.columns, one->choices,
                         (by_delimiter ? delimiter : "") + one->header);
  }
  return Ambiguous(shown);
}

}  // namespace rowbank::formats
