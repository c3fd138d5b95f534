#include "client/formats/text_reader.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "client/formats/column_options.h"
#include "client/formats/delimited.h"
#include "client/formats/names.h"
#include "client/formats/text_keys.h"
#include "client/formats/text_values.h"
#include "client/formats/vector_cell.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// The records that are meant as rows.
class RowRecords : public Records {
 public:
  RowRecords(const Lines& start, const TextLayout& layout)
      : Records(RecordsOf(start, layout)), layout_(layout) {}

  absl::StatusOr<bool> NextRow() {
    while (true) {
      RB_ASSIGN_OR_RETURN(const bool more, Next());
      if (!layout_.choice.key) RB_RETURN_IF_ERROR(CheckNoEmptyRow(more));
      if (more && (line() < layout_.first_line || IsRemark())) continue;
      begun_ = true;
      return more;
    }
  }

 private:
  // That is how pandas and Polars write a row of NaN. To skip it would change every later id.
  absl::Status CheckNoEmptyRow(bool more) const {
    const bool blank_is_row = more && layout_.columns.size() == 1 && (begun_ || layout_.header);
    const int64_t empty = std::max(empty_row(), blank_is_row ? blank_line() : 0);
    const bool below_title = !begun_ && !layout_.header && !layout_.titles.empty();
    if (empty < layout_.first_line || below_title) return absl::OkStatus();
    return Fault("line %d has no values, but a row's id is its position: fill it in, or remove it",
                 empty);
  }

  bool IsRemark() const {
    if (layout_.RepeatsHeader(text())) return true;
    if (text() == "```" || text() == "\x1a") return true;
    if (!IsMarkedAsRemark(text())) return false;
    const std::vector<Column>& columns = layout_.columns;
    if (!layout_.choice.key || (layout_.choice.key > 0 && columns[0].kind != Column::Kind::kText)) {
      return true;
    }
    size_t words = 0;
    size_t values = 0;
    std::vector<std::string_view> items;
    for (const Cell& cell : std::span(cells()).subspan(1)) {
      SplitVector(cell.text, items);
      if (!items.empty()) ++(SpellingOf(items[0]) == Spelling::kText ? words : values);
    }
    const bool fills_row = layout_.delimiter != kBlanks && cells().size() == columns.size();
    if (values == 0) return !fills_row || words > 0;
    return words > 0 && !fills_row && values < layout_.choice.values.size();
  }

  const TextLayout& layout_;
  bool begun_ = false;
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
    const double rounding = std::min(0.01, 0.05 * std::abs(sum));
    return std::abs(value - sum) <= rounding + 1e-4 * std::abs(sum) && value != 0;
  }

  std::vector<double> sums_;
  int64_t rows_ = 0;
  int64_t line_ = 0;
};

class TextReader : public RowReader {
 public:
  TextReader(const Lines& start, TextLayout layout, const ReadOptions& options)
      : layout_(std::move(layout)),
        records_(start, layout_),
        keys_(layout_, options),
        values_(layout_, options) {}

  absl::Status Describe() {
    const char delimiter = layout_.delimiter;
    contents_ = {.format = delimiter == '\t' ? FileFormat::kTsv : FileFormat::kCsv,
                 .place = "line"};
    if (delimiter == kBlanks) contents_.format = FileFormat::kGlove;
    if (layout_.shape) contents_.format = FileFormat::kWord2vec;
    contents_.syntax =
        "delimiter " + NameOfDelimiter(delimiter) + ", " +
        (layout_.header ? "header on line " + std::to_string(layout_.header->line) : "no header");
    if (const size_t titles = layout_.titles.size(); titles > 0) {
      contents_.notes.push_back(absl::StrFormat(
          "line %d%s was taken for a heading, not for a row: %s", layout_.titles[0].line,
          titles > 1 ? absl::StrFormat(", like %d more,", titles - 1) : "",
          Quoted(layout_.titles[0].text)));
    }
    RB_RETURN_IF_ERROR(DescribeChoice(layout_.columns, layout_.choice, contents_));
    if (!layout_.choice.key) return absl::OkStatus();
    contents_.names = layout_.guarded ? RowNames::kStrings : RowNames::kText;
    if (!layout_.guarded && delimiter != kBlanks) totals_.emplace(contents_.dim);
    return absl::OkStatus();
  }

  absl::Status CountRows(const Lines& start) {
    if (layout_.shape) contents_.rows = layout_.shape->rows;
    if (contents_.rows || layout_.choice.key) return absl::OkStatus();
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
      RB_RETURN_IF_ERROR(AddRow(rows));
      if (++count_ > contents_.rows.value_or(INT64_MAX)) {
        return Fault("line %d is row %d, but %s", records_.line(), count_, Expected());
      }
    }
    return absl::OkStatus();
  }

  // It makes none of the checks that need the whole file.
  absl::Status ReadSample(Rows& rows) {
    for (size_t bytes = 0; !IsFullSample(rows.size(), bytes); bytes += records_.text().size()) {
      RB_ASSIGN_OR_RETURN(const bool more, records_.NextRow());
      if (!more) break;
      RB_RETURN_IF_ERROR(AddRow(rows));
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
    RB_RETURN_IF_ERROR(values_.End());
    return totals_ ? totals_->Check() : absl::OkStatus();
  }

  absl::Status AddRow(Rows& rows) {
    std::span<const Cell> cells = records_.cells();
    const size_t width = layout_.columns.size();
    if (keys_.may_have_blanks()) {
      RB_RETURN_IF_ERROR(keys_.AddFromBlanks(records_, rows.keys));
    } else if (cells.size() < width || WidthOf(records_.cells()) > width) {
      return WrongWidth(records_, layout_);
    } else if (layout_.choice.key) {
      RB_RETURN_IF_ERROR(keys_.AddFromCell(records_, rows.keys));
    }
    // Such a key has any number of cells, so the values are counted from the end.
    const ptrdiff_t shift =
        keys_.may_have_blanks() ? std::ssize(cells) - std::ssize(layout_.columns) : 0;
    rows.values.resize(rows.values.size() + contents_.dim);
    const std::span<float> values = std::span(rows.values).last(contents_.dim);
    RB_RETURN_IF_ERROR(values_.Parse(records_, shift, values));
    if (totals_) totals_->Add(rows.keys[rows.size()], values, records_.line());
    rows.places.push_back(records_.line());
    return absl::OkStatus();
  }

  const TextLayout layout_;
  RowRecords records_;
  TextKeys keys_;
  TextValues values_;
  std::optional<Totals> totals_;
  int64_t count_ = 0;
};

absl::StatusOr<std::string> FirstLine(Lines lines) {
  while (true) {
    RB_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) return Fault("the file is empty");
    // A later line may have a key with a NUL, which an export writes only below a header.
    RB_RETURN_IF_ERROR(lines.CheckNoNul());
    if (!Trimmed(lines.text()).empty()) return std::string(lines.text());
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowReader>> OpenText(const std::shared_ptr<Source>& source,
                                                    ReadOptions options) {
  RB_ASSIGN_OR_RETURN(const Lines start, Lines::Open(source, options.encoding));
  RB_ASSIGN_OR_RETURN(const std::string first, FirstLine(start));
  const auto own = options.format == FileFormat::kGlove ? std::nullopt : GuardedDelimiter(first);
  if (own) options.delimiter = own;
  if (options.dim == 0) {
    RB_ASSIGN_OR_RETURN(options.dim, DimOfEmptyExport(start));
  }
  if (options.format == FileFormat::kTsv && !options.delimiter) options.delimiter = '\t';
  absl::StatusOr<TextLayout> found = FindLayout(start, own.has_value(), options);
  if (!found.ok() && !options.decimal && first.find(',') < first.size() &&
      SpellingOf(first) == Spelling::kDecimal) {
    return Fault("%s\n  with --decimal=,: no key and 1 value, %s", found.status().message(),
                 Printable(first));
  }
  RB_ASSIGN_OR_RETURN(TextLayout layout, std::move(found));
  if (const std::optional<DeclaredShape>& shape = layout.shape) {
    RB_RETURN_IF_ERROR(
        AtLine(shape->line, CheckDeclaredShape(shape->rows, shape->dim, 1, *source)));
  }
  auto reader = std::make_unique<TextReader>(start, std::move(layout), options);
  RB_RETURN_IF_ERROR(reader->Describe());
  RB_RETURN_IF_ERROR(reader->CountRows(start));
  return reader;
}

Records RecordsOf(const Lines& start, const TextLayout& layout) {
  return {start, layout.delimiter, layout.guarded ? Quoting::kStrict : Quoting::kLenient};
}

absl::Status ReadSample(const Lines& start, const TextLayout& layout, ReadOptions options,
                        Rows& rows) {
  // What the reader will refuse as unclear is nothing against the layout.
  options.trim_keys = options.trim_keys.value_or(false);
  TextReader reader(start, layout, options);
  RB_RETURN_IF_ERROR(reader.Describe());
  const bool keyed = layout.choice.key.has_value();
  std::vector<size_t> all(layout.columns.size() - (keyed ? 1 : 0));
  std::iota(all.begin(), all.end(), keyed ? 1 : 0);
  if (const size_t dim = DimOf(layout.columns, all); layout.shape && layout.shape->dim != dim) {
    return Fault("line %d has %s, but the header on line %d says %d", layout.rows[0].line,
                 Counted(dim, "value"), layout.shape->line, layout.shape->dim);
  }
  rows.clear();
  return reader.ReadSample(rows);
}

bool HaveSameRows(const Rows& one, const Rows& other) {
  return one.places == other.places && one.values == other.values &&
         std::ranges::equal(one.keys.ids(), other.keys.ids());
}

absl::Status CompleteWithoutRows(const SampleRecord& last, const ReadOptions& options,
                                 TextLayout& layout) {
  const size_t dim = layout.shape ? layout.shape->dim : options.dim;
  if (!layout.shape && (dim == 0 || last.width < 2)) {
    return Fault("no row of numbers was found%s. Line %d is %s",
                 last.width > 1 && IsKeyName(last.cells[0].text)
                     ? " below the header (if the table is meant to be empty, give --dim)"
                     : "",
                 last.line, Quoted(last.text));
  }
  layout.columns = {{}, {.length = dim}};
  layout.choice = {0, {1}};
  return absl::OkStatus();
}

}  // namespace rowbank::formats
