#include "client/formats/text_sample.h"

#include <algorithm>
#include <array>
#include <set>

#include "client/formats/vector_cell.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

// Without brackets, only its place or its points tell a vector from a name such as "12 34".
SampleCell CellOf(const Cell& cell, size_t i, size_t width, std::optional<char> decimal) {
  const Spelling spelling = SpellingOf(cell.text);
  const auto has = [&](char c) { return cell.text.find(c) != std::string_view::npos; };
  const bool in_place = i + 1 == width && (width == 2 || cell.quoted);
  VectorSpelling vector = {.spelling = spelling};
  if (spelling == Spelling::kText || (decimal == '.' && has(',')))
    vector = SpellingOfVector(cell.text);
  if (vector.bare && !in_place && !(width > 1 && has('.'))) vector = {};
  return {cell.Unescaped(), vector.spelling, vector.length, vector.bare, cell.quoted};
}

void Describe(Sample rows, size_t i, bool typed, Column& column) {
  const std::string name = column.name.value_or("");
  column.first = rows[0].cells[i].text;
  column.counts_rows = column.whole = true;
  column.by_chance = typed && (name.size() <= 1 || StemOf(column));
  std::array<size_t, 5> counts = {};
  std::set<std::string_view> seen;
  size_t garbled = 0;
  size_t pointed = 0;
  int64_t next = column.first == "1" ? 1 : 0;
  for (const SampleRecord& row : rows) {
    const SampleCell& cell = row.cells[i];
    const std::optional<int64_t> whole = ParseWhole(cell.text);
    const auto has = [&](const char* any) { return cell.text.find_first_of(any) < SIZE_MAX; };
    ++counts[static_cast<size_t>(cell.spelling)];
    seen.insert(cell.text);
    garbled += cell.spelling == Spelling::kText && IsGarbled(cell.text) ? 1 : 0;
    pointed += cell.IsNumber() && has(".,") ? 1 : 0;
    if (column.length == 0) column.length = cell.length;
    column.counts_rows &= ParsePlainId(cell.text) == next++;
    column.by_chance &= whole && std::abs(*whole) < 10;
    // "1e5" is more likely a word. R writes "1e+05".
    column.whole &= whole && (ParseId(cell.text) || has(".+"));
  }
  const auto [empty, text, missing, integers, decimals] = counts;
  // Keys may look like numbers. Elsewhere, a few words among numbers are damage.
  if (i == 0 || IsKeyName(name) ? text + integers * missing > 0 && rows.size() - empty > 2 * pointed
                                : text > integers + decimals) {
    column.kind = Column::Kind::kText;
    column.length = 0;
    column.garbled = 2 * garbled > text;
  } else if (empty < rows.size()) {
    column.kind = decimals + text + missing > 0 ? Column::Kind::kDecimals : Column::Kind::kIntegers;
  }
  column.whole &= column.kind == Column::Kind::kDecimals;
  column.distinct = seen.size() == rows.size() && rows.size() > 1;
}

}  // namespace

absl::StatusOr<std::vector<SampleRecord>> TakeSample(Records records, std::optional<char> decimal) {
  std::vector<SampleRecord> sample;
  for (size_t bytes = 0; !IsFullSample(sample.size(), bytes); bytes += records.text().size()) {
    const absl::StatusOr<bool> more = records.Next();
    if (sample.empty()) RB_RETURN_IF_ERROR(more.status());
    if (!more.value_or(false)) break;  // The reader comes to any fault itself.
    SampleRecord record = {records.line(), std::string(records.text()), WidthOf(records.cells())};
    record.after_gap = records.blank_line() + records.empty_row() > 0;
    for (const Cell& cell : records.cells()) {
      record.cells.push_back(CellOf(cell, record.cells.size(), record.width, decimal));
    }
    sample.push_back(std::move(record));
  }
  return sample;
}

bool HasShortNumbers(Sample rows) {
  const auto is_long = [](const auto& cell) { return cell.IsNumber() && cell.text.size() > 6; };
  const auto has_long = [&](const auto& row) { return std::ranges::any_of(row.cells, is_long); };
  return std::ranges::none_of(rows, has_long);
}

void DescribeCells(Sample rows, std::span<Column> columns) {
  const bool pairs = columns.size() == 3 && !rows[0].cells[0].IsNumber();
  const bool typed = rows.size() <= (pairs ? 8 : 2) && HasShortNumbers(rows);
  for (size_t i = 0; i < columns.size(); ++i) Describe(rows, i, typed, columns[i]);
}

}  // namespace rowbank::formats
