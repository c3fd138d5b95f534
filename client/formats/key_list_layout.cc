#include "client/formats/key_list_layout.h"

#include <algorithm>
#include <set>

#include "client/formats/column_options.h"
#include "client/formats/numbers.h"
#include "client/formats/records.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// Returns the delimiter that cuts every line alike, or 0. That is a space if each line is a key of
// its own and then a number, as in "the 1061396".
char ListDelimiter(std::span<const std::string> lines, bool header) {
  for (const char delimiter : header ? std::string_view("\t,;") : "\t") {
    const size_t width = ListCells(lines[0], delimiter).size();
    const auto fits = [&](auto& line) { return ListCells(line, delimiter).size() == width; };
    if (width > 1 && std::ranges::all_of(lines, fits)) return delimiter;
  }
  std::set<std::string> keys;
  for (const std::string& line : lines) {
    const std::vector<std::string> cells = ListCells(line, kBlanks);
    if (SpellingOf(cells[1]) < Spelling::kInteger || !keys.insert(cells[0]).second) return 0;
  }
  return lines.size() > 1 && !header ? kBlanks : 0;
}

}  // namespace

// The projector cuts at every tab, so quotes count only where a CSV writer would have needed them.
std::vector<std::string> ListCells(std::string_view line, char delimiter, bool all_quoted) {
  if (delimiter == 0) return std::vector{std::string(line)};
  if (delimiter == kBlanks) {
    const size_t blank = std::min(line.rfind(' '), line.size());
    return std::vector{std::string(line.substr(0, blank)),
                       std::string(Trimmed(line.substr(blank)))};
  }
  std::vector<std::string> cells;
  for (size_t at = 0; at <= line.size();) {
    size_t end = std::min(line.find(delimiter, at), line.size());
    const size_t close =
        line.substr(at).starts_with('"') ? FindClosingQuote(line, at + 1) : line.size();
    const bool closes =
        close < line.size() && (close + 1 == line.size() || line[close + 1] == delimiter);
    const Cell inner = {closes ? line.substr(at + 1, close - at - 1) : "", /*quoted=*/true};
    const bool quoted = closes && (all_quoted || delimiter != '\t' ||
                                   inner.text.find_first_of("\t\"") < inner.text.size());
    if (quoted) end = close + 1;
    cells.push_back(quoted ? inner.Unescaped() : std::string(line.substr(at, end - at)));
    at = end + 1;
  }
  return cells;
}

absl::StatusOr<ListLayout> FindListLayout(std::span<const std::string> lines, bool one_too_many,
                                          const std::string& key_column) {
  if (lines.empty()) return ListLayout{};
  ListLayout layout = {.delimiter = ListDelimiter(lines, one_too_many)};
  layout.quoted = one_too_many && lines[0].find("\"\t\"") != std::string::npos;
  const std::vector<std::string> first = ListCells(lines[0], layout.delimiter, layout.quoted);
  const auto is_number = [](auto& cell) { return SpellingOf(cell) >= Spelling::kInteger; };
  const size_t named = std::ranges::count_if(first, IsKeyName);
  const bool names = std::ranges::none_of(first, is_number);
  layout.header =
      names && (first.size() > 1 ? one_too_many || named > 0 : one_too_many && named > 0);
  if (layout.delimiter == 0 || (key_column == "none" && !layout.header)) {
    if (key_column.empty() || key_column == "none") return ListLayout{.header = layout.header};
  }
  std::vector<Column> columns(first.size());
  for (size_t i = 0; layout.header && i < first.size(); ++i) columns[i].name = first[i];
  if (!key_column.empty() && key_column != "none") {
    RB_ASSIGN_OR_RETURN(const std::optional<size_t> column, NamedKeyColumn(columns, key_column));
    layout.column = *column;
    return layout;
  }
  layout.column = std::ranges::find_if(first, IsKeyName) - first.begin();
  const std::string& line = lines[layout.header && lines.size() > 1 ? 1 : 0];
  const std::vector<std::string> cells = ListCells(line, layout.delimiter, layout.quoted);
  // A column that is named for keys yields to text on its left, as "label" does to "title".
  if (layout.header && named == 1 &&
      std::ranges::all_of(std::span(cells).first(std::min(layout.column, cells.size())), is_number))
    return layout;
  const size_t texts = cells.size() - std::ranges::count_if(cells, is_number);
  layout.column = 0;
  if (layout.header && named == 0 && texts == 1 && !is_number(cells[0])) return layout;
  std::string shown;
  for (size_t i = 0; i < std::min<size_t>(cells.size(), 8); ++i) {
    absl::StrAppendFormat(&shown, "\n  with --key-column=%d: the key %s", i + 1, Quoted(cells[i]));
  }
  return Ambiguous(layout.header ? shown
                                 : shown + "\n  with --key-column=none: the key " + Quoted(line));
}

}  // namespace rowbank::formats
