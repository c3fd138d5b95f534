#include "client/formats/text_sample.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "client/formats/vector_cell.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

// Without brackets, only its place or its points tell a vector from a name such as "12 34".
SampleCell CellOf(std::string text, bool in_place, bool alone, std::optional<char> decimal) {
  const Spelling spelling = SpellingOf(text);
  const bool pair = decimal == '.' && text.find(',') != std::string::npos;
  if (spelling != Spelling::kText && !pair) return {std::move(text), spelling};
  std::vector<std::string_view> items;
  const bool bare = !SplitVector(text, items);
  std::set<Spelling> all;
  for (const std::string_view item : items) all.insert(SpellingOf(item));
  // A damaged vector in brackets is still one.
  const bool vector = bare ? items.size() > 1 && *all.begin() >= Spelling::kMissing &&
                                 (in_place || (!alone && text.find('.') != std::string::npos))
                           : !items.empty() && SpellingOf(items[0]) >= Spelling::kMissing;
  const bool grouped =
      items.size() == 2 && MayGroupThousands(items[0], '.') && ParseCount(items[1]);
  if (!vector || (bare && grouped && text.find(' ') == std::string::npos))
    return {std::move(text), spelling};
  return {std::move(text), *all.rbegin(), items.size(), bare};
}

void Describe(Sample rows, size_t i, Column& column) {
  const std::string name = column.name.value_or("");
  column.first = rows[0].cells[i].text;
  column.counts_rows = column.whole = true;
  std::array<size_t, 5> counts = {};
  std::set<std::string_view> seen;
  size_t garbled = 0;
  size_t pointed = 0;
  int64_t next = column.first == "1" ? 1 : 0;
  for (const SampleRecord& row : rows) {
    const SampleCell& cell = row.cells[i];
    const std::optional<int64_t> whole = ParseWhole(cell.text);
    ++counts[static_cast<size_t>(cell.spelling)];
    seen.insert(cell.text);
    garbled += IsGarbledNumber(cell) ? 1 : 0;
    pointed += cell.IsNumber() && cell.text.find_first_of(".,") < cell.text.size() ? 1 : 0;
    if (column.length == 0) column.length = cell.length;
    column.counts_rows &= ParsePlainId(cell.text) == next++;
    column.by_chance &= whole && std::abs(*whole) < 10 && (name.size() <= 1 || StemOf(column));
    // "1e5" is more likely a word. R writes "1e+05".
    column.whole &=
        whole && (ParseId(cell.text) || cell.text.find_first_of(".+") < cell.text.size());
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

size_t SampleRecord::Count(Spelling spelling) const {
  return std::ranges::count(cells, spelling, &SampleCell::spelling);
}

absl::StatusOr<std::vector<SampleRecord>> TakeSample(Records records, std::optional<char> decimal) {
  std::vector<SampleRecord> sample;
  for (size_t bytes = 0; !IsFullSample(sample.size(), bytes); bytes += records.text().size()) {
    const absl::StatusOr<bool> more = records.Next();
    if (sample.empty()) RB_RETURN_IF_ERROR(more.status());
    if (!more.value_or(false)) break;  // The reader comes to any fault itself.
    SampleRecord record = {records.line(), std::string(records.text()), WidthOf(records.cells())};
    for (const Cell& cell : records.cells()) {
      const bool last = record.cells.size() + 1 == record.width;
      const bool in_place = last && (record.width == 2 || cell.quoted);
      record.cells.push_back(CellOf(cell.Unescaped(), in_place, record.width == 1, decimal));
      record.cells.back().quoted = cell.quoted;
    }
    sample.push_back(std::move(record));
  }
  return sample;
}

bool IsGarbledNumber(const SampleCell& cell) {
  return cell.spelling == Spelling::kText && std::ranges::any_of(cell.text, IsDigit) &&
         cell.text.find_first_of(".,%") != std::string::npos &&
         std::ranges::none_of(cell.text, [](char c) { return absl::ascii_isalpha(c); });
}

bool HasShortNumbers(Sample rows) {
  const auto is_long = [](const auto& cell) { return cell.IsNumber() && cell.text.size() > 6; };
  return std::ranges::none_of(rows,
                              [&](auto& row) { return std::ranges::any_of(row.cells, is_long); });
}

void DescribeCells(Sample rows, std::span<Column> columns) {
  const bool pairs = columns.size() == 3 && !rows[0].cells[0].IsNumber();
  const bool typed = rows.size() <= (pairs ? 8 : 2) && HasShortNumbers(rows);
  for (size_t i = 0; i < columns.size(); ++i) {
    columns[i].by_chance = typed;
    Describe(rows, i, columns[i]);
  }
}

}  // namespace rowbank::formats
