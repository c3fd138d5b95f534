#include "client/formats/text_reader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "client/formats/delimited.h"
#include "client/formats/numbers.h"
#include "client/formats/records.h"
#include "client/formats/text_layout.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

bool Has(std::span<const Cell> cells, Spelling spelling) {
  return std::ranges::any_of(cells,
                             [&](const Cell& one) { return SpellingOf(one.text) == spelling; });
}

// The records that are meant as rows.
class RowRecords : public Records {
 public:
  RowRecords(const Lines& start, const TextLayout& layout)
      : Records(start, layout.delimiter, layout.guarded), layout_(layout) {}

  absl::StatusOr<bool> NextRow() {
    while (true) {
      RB_ASSIGN_OR_RETURN(const bool more, Next());
      if (!more || (line() >= layout_.first_line && !IsRemark())) return more;
    }
  }

 private:
  // A key may begin with '#' too.
  bool IsRemark() const {
    if (text() == layout_.header || text() == "```" || text() == "\x1a") return true;
    if (!text().starts_with('#')) return false;
    // To skip a row that begins with "#N/A" would change the ids of all below it.
    if (!layout_.key_column) return SpellingOf(cells()[0].text) != Spelling::kMissing;
    const std::span<const Cell> rest = std::span(cells()).subspan(1);
    if (Has(rest, Spelling::kDecimal) || Has(rest, Spelling::kMissing)) return false;
    const bool prose = Has(rest, Spelling::kText);
    if (!Has(rest, Spelling::kInteger) && layout_.delimiter == kBlanks) return true;
    return WidthOf(cells()) < layout_.width && (prose || WidthOf(cells()) == 1);
  }

  const TextLayout& layout_;
};

// Notices a last row that adds up the others, as a spreadsheet's may.
class Totals {
 public:
  explicit Totals(size_t dim) : sums_(dim) {}

  void Add(std::string_view key, std::span<const float> values, int64_t line) {
    line_ = rows_++ > 1 && IsLabel(key) && std::ranges::equal(values, sums_, IsNear) ? line : 0;
    for (size_t i = 0; i < values.size(); ++i) sums_[i] += values[i];
  }

  absl::Status Check() const {
    if (line_ == 0) return absl::OkStatus();
    return Fault("line %d is the total of the rows above it, and not a row: remove it", line_);
  }

 private:
  static bool IsLabel(std::string_view key) {
    if (key.size() > 12) return false;
    const std::string lower = Lowered(key);
    return lower.empty() || lower == "sum" || lower.find("total") != std::string::npos;
  }
  static bool IsNear(float value, double sum) {
    return std::abs(value - sum) <= 0.01 + 1e-4 * std::abs(sum) && value != 0;
  }

  std::vector<double> sums_;
  int64_t rows_ = 0;
  int64_t line_ = 0;
};

class TextReader : public RowReader {
 public:
  TextReader(const Lines& start, TextLayout layout, bool dim_given)
      : layout_(std::move(layout)), dim_given_(dim_given), records_(start, layout_) {
    contents_ = {.format = layout_.format,
                 .dim = static_cast<int>(layout_.value_columns.size()),
                 .place = "line",
                 .notes = layout_.notes};
    if (layout_.shape) contents_.rows = layout_.shape->rows;
    if (!layout_.key_column) return;
    contents_.names = layout_.guarded ? RowNames::kStrings : RowNames::kText;
    if (!layout_.guarded && layout_.delimiter != kBlanks) totals_.emplace(contents_.dim);
  }

  absl::Status CountRows(const Lines& start) {
    if (contents_.rows || layout_.key_column) return absl::OkStatus();
    RowRecords records(start, layout_);
    for (contents_.rows = 0;; ++*contents_.rows) {
      RB_ASSIGN_OR_RETURN(const bool more, records.NextRow());
      if (!more) return absl::OkStatus();
    }
  }

  absl::Status Read(size_t max_rows, Rows& rows) override {
    while (!rows.IsFull(max_rows)) {
      RB_ASSIGN_OR_RETURN(const bool more, records_.NextRow());
      if (!more) return End();
      NoteEmptyRow();
      RB_RETURN_IF_ERROR(AddRow(rows));
      if (++count_ > contents_.rows.value_or(INT64_MAX)) {
        return Fault("line %d is row %d, but %s", records_.line(), count_, Expected());
      }
    }
    return absl::OkStatus();
  }

 private:
  std::string Expected() const {
    if (!layout_.shape) return "the file has changed since its rows were counted";
    return absl::StrFormat("the header on line %d says that there are %d", layout_.shape->line,
                           layout_.shape->rows);
  }

  absl::Status End() const {
    if (count_ < contents_.rows.value_or(0)) {
      return Fault("the file ends at line %d after %s, but %s", records_.line(),
                   Counted(count_, "row"), Expected());
    }
    return totals_ ? totals_->Check() : absl::OkStatus();
  }

  // That is how pandas writes a row of NaN.
  void NoteEmptyRow() {
    if (layout_.key_column || records_.empty_row() == 0 || std::exchange(noted_empty_row_, true))
      return;
    contents_.notes.push_back(
        absl::StrFormat("line %d is the first with only empty cells. It was not counted as a row, "
                        "so line %d is row %d, from 0",
                        records_.empty_row(), records_.line(), count_));
  }

  // Some programs leave out the quotes even if the blanks belong to the key, as in " the".
  void NoteTrimmed(const Cell& key) {
    if (key.quoted || noted_blanks_) return;
    const std::string_view line = records_.text();
    const size_t first = key.text.data() - line.data();
    const bool trimmed = line.substr(0, first).ends_with(' ') ||
                         line.substr(first + key.text.size()).starts_with(' ');
    if (!trimmed || ParsePlainId(key.text)) return;
    noted_blanks_ = true;
    contents_.notes.push_back(absl::StrFormat(
        "line %d is the first whose key, %s, lost the blanks around it: quotes would keep them",
        records_.line(), Quoted(key.text)));
  }

  absl::Status WrongWidth(size_t width) const {
    const size_t others = layout_.width - contents_.dim;
    return Fault("line %d has %s, but a row has %d", records_.line(),
                 Counted(width - std::min(width, others), "value"), contents_.dim);
  }

  // "a 0.1 0.2 0.3" has a value too many, and not the key "a 0.1". But "route 66" is a key if no
  // value looks like its number.
  bool IsKey(size_t words) const {
    const std::span<const Cell> cells = records_.cells();
    if (dim_given_ || (cells[0].text.starts_with('"') && cells[words - 1].text.ends_with('"')))
      return true;
    if (Has(cells.subspan(1, words - 1), Spelling::kDecimal)) return false;
    return SpellingOf(cells[words - 1].text) != Spelling::kInteger ||
           (Has(cells.first(words), Spelling::kText) &&
            !Has(cells.subspan(words), Spelling::kInteger));
  }

  // The key is all that stands before the values.
  absl::StatusOr<std::string_view> KeyBeforeBlanks() {
    const std::vector<Cell>& cells = records_.cells();
    const size_t dim = contents_.dim;
    // A key that is itself a blank.
    const size_t indent = cells[0].text.data() - records_.text().data();
    if (cells.size() == dim && indent > 1 && SpellingOf(cells[0].text) == Spelling::kDecimal) {
      return records_.text().substr(0, indent - 1);
    }
    if (cells.size() <= dim) return WrongWidth(cells.size());
    const size_t words = cells.size() - dim;
    const std::string_view last = cells[words - 1].text;
    std::string_view key(cells[0].text.begin(), last.end());
    if (words > 1 && !IsKey(words)) {
      return Fault("%s. If its key is %s, give --dim=%d", WrongWidth(cells.size()).message(),
                   Quoted(key), dim);
    }
    if ((words > 1 || layout_.quoted_keys) && key.size() > 1 && key.starts_with('"') &&
        key.ends_with('"')) {
      return key.substr(1, key.size() - 2);
    }
    if (words > 1 && !std::exchange(noted_blanks_, true)) {
      contents_.notes.push_back(absl::StrFormat("line %d is the first whose key has a blank: %s",
                                                records_.line(), Quoted(key)));
    }
    return key;
  }

  void AddKey(std::string_view key, Rows& rows) const {
    if (const auto id = layout_.pointed_ids ? ParseWhole(key) : std::nullopt) {
      rows.keys.Add(std::to_string(*id));
    } else {
      rows.keys.Add(layout_.guarded ? WithoutGuard(key) : key);
    }
  }

  // For a value that ParseValue has refused. A spreadsheet with decimal commas leaves the points in
  // what it took for text, so between semicolons there may be both.
  absl::Status ParseOtherwise(size_t column, float& value) const {
    const std::string_view text = records_.cells()[column].text;
    const char other = layout_.decimal == '.' ? ',' : '.';
    if (layout_.delimiter == ';' && !MayGroupThousands(text, other) &&
        ParseValue(text, other, value)) {
      return absl::OkStatus();
    }
    const absl::Status error = ValueError(text, layout_.decimal);
    const bool may_be_key = column == 0 && layout_.width > 1 && SpellingOf(text) == Spelling::kText;
    return Fault("line %d, column %d: %s%s", records_.line(), column + 1, error.message(),
                 may_be_key ? ". If that column has the keys, give --key-column=1" : "");
  }

  absl::Status AddRow(Rows& rows) {
    const std::vector<Cell>& cells = records_.cells();
    std::ptrdiff_t shift = 0;
    if (layout_.delimiter == kBlanks && layout_.key_column) {
      RB_ASSIGN_OR_RETURN(const std::string_view key, KeyBeforeBlanks());
      AddKey(key, rows);
      shift = std::ssize(cells) - static_cast<ptrdiff_t>(layout_.width);
    } else if (cells.size() < layout_.width || WidthOf(cells) > layout_.width) {
      return WrongWidth(WidthOf(cells));
    } else if (layout_.key_column) {
      const Cell& cell = cells[*layout_.key_column];
      if (cell.text.empty() && !cell.quoted) return Fault("line %d has no key", records_.line());
      NoteTrimmed(cell);
      AddKey(cell.Unescaped(), rows);
    }
    rows.values.resize(rows.values.size() + contents_.dim);
    const std::span<float> values = std::span(rows.values).last(contents_.dim);
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t column = layout_.value_columns[i] + shift;
      if (ParseValue(cells[column].text, layout_.decimal, values[i])) continue;
      RB_RETURN_IF_ERROR(ParseOtherwise(column, values[i]));
    }
    if (totals_) totals_->Add(rows.keys[rows.size()], values, records_.line());
    rows.places.push_back(records_.line());
    return absl::OkStatus();
  }

  const TextLayout layout_;
  const bool dim_given_;
  RowRecords records_;
  std::optional<Totals> totals_;
  int64_t count_ = 0;
  bool noted_blanks_ = false;
  bool noted_empty_row_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowReader>> OpenText(const std::shared_ptr<Source>& source,
                                                    const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const Lines start, Lines::Open(source, options.encoding));
  RB_ASSIGN_OR_RETURN(TextSample sample, TakeSample(start, options));
  RB_ASSIGN_OR_RETURN(TextLayout layout, FindLayout(std::move(sample), *source, options));
  auto reader = std::make_unique<TextReader>(start, std::move(layout), options.dim > 0);
  RB_RETURN_IF_ERROR(reader->CountRows(start));
  return reader;
}

}  // namespace rowbank::formats
