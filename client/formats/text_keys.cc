#include "client/formats/text_keys.h"

#include <algorithm>
#include <string>

#include "client/formats/delimited.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

bool Has(std::span<const Cell> cells, Spelling spelling) {
  return std::ranges::any_of(cells,
                             [&](const Cell& one) { return SpellingOf(one.text) == spelling; });
}

std::string_view WithQuotes(const Cell& cell) {
  return cell.quoted ? std::string_view(cell.text.data() - 1, cell.text.size() + 2) : cell.text;
}

// The cell with the spaces that stand around it in `line`.
std::string_view WithSpaces(const Cell& cell, std::string_view line, char delimiter) {
  const auto is_padding = [&](char c) { return IsBlank(c) && c != delimiter; };
  size_t first = cell.text.data() - line.data();
  size_t end = first + cell.text.size();
  while (first > 0 && is_padding(line[first - 1])) --first;
  while (end < line.size() && is_padding(line[end])) ++end;
  return line.substr(first, end - first);
}

}  // namespace

TextKeys::TextKeys(const TextLayout& layout, const ReadOptions& options)
    : layout_(layout), dim_given_(options.dim > 0), trims_(options.trim_keys) {
  if (!layout.choice.key) return;
  const auto is_text = [](const Column& column) { return column.kind == Column::Kind::kText; };
  const bool of_words = layout.shape || options.format == FileFormat::kGlove;
  may_have_blanks_ =
      layout.delimiter == kBlanks && layout.choice.key == 0 &&
      (of_words || std::none_of(layout.columns.begin() + 1, layout.columns.end(), is_text));
  pointed_ids_ = !of_words && !layout.guarded && !options.string_keys &&
                 layout.columns[*layout.choice.key].whole;
  all_quoted_ =
      options.format != FileFormat::kGlove && options.format != FileFormat::kWord2vec &&
      std::ranges::all_of(layout.rows, [](const auto& row) { return row.cells[0].quoted; });
  if (of_words) doubles_quotes_ = false;
  if (layout.header || options.format == FileFormat::kCsv) doubles_quotes_ = true;
}

// "a 0.1 0.2 0.3" has a value too many, and not the key "a 0.1". But "route 66" is a key if no
// value looks like its number.
bool TextKeys::AreOneKey(std::span<const Cell> cells, size_t words) const {
  if (dim_given_) return true;
  if (Has(cells.subspan(1, words - 1), Spelling::kDecimal)) return false;
  const Spelling last = SpellingOf(cells[words - 1].text);
  if (last == Spelling::kMissing) return false;
  return last != Spelling::kInteger || (Has(cells.first(words), Spelling::kText) &&
                                        !Has(cells.subspan(words), Spelling::kInteger));
}

absl::Status TextKeys::AddFromBlanks(const Records& records, Keys& keys) {
  const std::vector<Cell>& cells = records.cells();
  const size_t rest = layout_.columns.size() - 1;
  // A key that is itself a blank.
  const size_t indent = cells[0].text.data() - records.text().data();
  if (cells.size() == rest && indent > 1 && SpellingOf(cells[0].text) == Spelling::kDecimal) {
    keys.Add(records.text().substr(0, indent - 1));
    return absl::OkStatus();
  }
  if (cells.size() <= rest) return WrongWidth(records, layout_);
  const size_t words = cells.size() - rest;
  if (words == 1 && cells[0].quoted) return AddQuoted(records, keys);
  const std::string_view key(WithQuotes(cells[0]).begin(), WithQuotes(cells[words - 1]).end());
  if (words > 1 && !AreOneKey(cells, words)) {
    return Fault("%s. If its key is %s, give --dim=%d", WrongWidth(records, layout_).message(),
                 Quoted(key), rest);
  }
  if (!doubles_quotes_ && key.find('"') != std::string_view::npos) doubles_quotes_ = false;
  Add(key, keys);
  return absl::OkStatus();
}

// In GloVe's files quotes are part of a key, but pandas writes them as it does in CSV.
absl::Status TextKeys::AddQuoted(const Records& records, Keys& keys) const {
  const Cell& cell = records.cells()[0];
  const bool needed = cell.text.find_first_of(" \t\r\n") != std::string_view::npos;
  const bool doubled = cell.text.find('"') != std::string_view::npos;
  if (doubled && !needed && !all_quoted_ && !doubles_quotes_) {
    return Fault("line %d has the key %s with --format=glove, or %s with --format=csv: choose one",
                 records.line(), Quoted(WithQuotes(cell)), Quoted(cell.Unescaped()));
  }
  const bool unquoted = needed || all_quoted_ || (doubled && doubles_quotes_ == true);
  Add(unquoted ? cell.Unescaped() : WithQuotes(cell), keys);
  return absl::OkStatus();
}

absl::Status TextKeys::AddFromCell(const Records& records, Keys& keys) const {
  const Cell& cell = records.cells()[*layout_.choice.key];
  if (cell.quoted) {
    Add(cell.Unescaped(), keys);
    return absl::OkStatus();
  }
  const char delimiter = layout_.delimiter;
  const auto spaced = [&](const Cell& one) { return WithSpaces(one, records.text(), delimiter); };
  std::string_view key = delimiter == kBlanks || trims_ == true ? cell.text : spaced(cell);
  // Blanks on both sides, or around other cells too, are padding. But pandas writes " the" so.
  if (key.size() != cell.text.size() && !trims_) {
    const auto is_padded = [&](const Cell& one) {
      return &one != &cell && spaced({WithQuotes(one)}).size() != WithQuotes(one).size();
    };
    const bool both_sides = !cell.text.empty() && IsBlank(key.front()) && IsBlank(key.back());
    if (!both_sides && !ParsePlainId(cell.text) &&
        std::ranges::none_of(records.cells(), is_padded)) {
      return Fault(
          "line %d has the key %s with --trim-keys=no, or %s with --trim-keys=yes: choose one",
          records.line(), Quoted(key), Quoted(cell.text));
    }
    key = cell.text;
  }
  if (key.empty()) return Fault("line %d has no key", records.line());
  Add(key, keys);
  return absl::OkStatus();
}

void TextKeys::Add(std::string_view key, Keys& keys) const {
  if (const auto id = pointed_ids_ ? ParseWhole(key) : std::nullopt) {
    keys.Add(std::to_string(*id));
  } else {
    keys.Add(layout_.guarded ? WithoutGuard(key) : key);
  }
}

absl::Status WrongWidth(const Records& records, const TextLayout& layout) {
  const size_t width = WidthOf(records.cells());
  const size_t dim = layout.choice.values.size();
  if (layout.columns[layout.choice.values[0]].length > 0) {
    return Fault("line %d has %s, but a row has %d", records.line(), Counted(width, "cell"),
                 layout.columns.size());
  }
  const size_t others = layout.columns.size() - dim;
  return Fault("line %d has %s, but a row has %d", records.line(),
               Counted(width - std::min(width, others), "value"), dim);
}

}  // namespace rowbank::formats
