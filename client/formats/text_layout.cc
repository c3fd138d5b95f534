#include "client/formats/text_layout.h"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/formats/records.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// How far down a header may stand below lines that have numbers in them.
constexpr size_t kMaxDetailLines = 20;
// The most cells with which a line such as "0,1,2" may be a row above decimals.
constexpr size_t kMaxCountingRow = 6;

bool IsLabels(const SampleRecord& record) {
  return record.Numbers() == 0 &&
         record.Count(Spelling::kMissing, 1) < std::max<size_t>(record.width() / 2, 1);
}

// Such as "1.234,5" or "(0.5)".
bool IsNearlyNumber(const SampleRecord::Cell& cell) {
  return std::ranges::any_of(cell.text, IsDigit) &&
         std::ranges::none_of(cell.text, [](char c) { return absl::ascii_isalpha(c); });
}

// What pandas calls columns that have no names: 0, 1, 2 and so on.
bool CountsColumns(const SampleRecord& record, size_t first, uint64_t from) {
  for (size_t i = first; i < record.width(); ++i) {
    if (record.cells[i].text != std::to_string(from + i - first)) return false;
  }
  return record.width() > first;
}

class LayoutFinder {
 public:
  LayoutFinder(TextSample sample, const ReadOptions& options)
      : options_(options),
        records_(std::move(sample.records)),
        layout_{.delimiter = sample.delimiter, .guarded = sample.guarded} {}

  absl::StatusOr<TextLayout> Find(const Source& source) && {
    RB_RETURN_IF_ERROR(FindFirstRow());
    if (const std::optional<DeclaredShape>& shape = layout_.shape) {
      RB_RETURN_IF_ERROR(
          AtLine(shape->line, CheckDeclaredShape(shape->rows, shape->dim, 1, source)));
    }
    layout_.first_line = rows().empty() ? records_.back().line + 1 : rows().front().line;
    RB_RETURN_IF_ERROR(FindWidth());
    RB_RETURN_IF_ERROR(FindHeader());
    NoteSkipped();
    const bool declared = layout_.shape.has_value();
    if (declared || by_blanks()) {
      layout_.format = declared ? FileFormat::kWord2vec : FileFormat::kGlove;
    } else {
      layout_.format = layout_.delimiter == '\t' ? FileFormat::kTsv : FileFormat::kCsv;
    }
    std::vector<SampleRecord> whole = WholeRows();
    RB_RETURN_IF_ERROR(AssignColumns(whole, names_, options_, layout_));
    RB_RETURN_IF_ERROR(CheckDeclaredDim());
    RB_RETURN_IF_ERROR(ExamineKeys(whole));
    RB_RETURN_IF_ERROR(FindDecimal(whole));
    return std::move(layout_);
  }

 private:
  bool by_blanks() const { return layout_.delimiter == kBlanks; }
  std::span<const SampleRecord> rows() const { return std::span(records_).subspan(first_row_); }
  const SampleRecord* After(size_t i) const {
    return i + 1 < records_.size() ? &records_[i + 1] : nullptr;
  }

  std::optional<DeclaredShape> ShapeAt(size_t i) const {
    if (options_.format == FileFormat::kGlove || options_.header == false) return std::nullopt;
    const SampleRecord& record = records_[i];
    const SampleRecord* const next = After(i);
    std::vector<Cell> cells;
    SplitLine(record.text, record.width() == 1 ? kBlanks : layout_.delimiter, cells);
    if (WidthOf(cells) != 2) return std::nullopt;
    const std::optional<uint64_t> rows = ParseCount(cells[0].text);
    const std::optional<uint64_t> dim = ParseCount(cells[1].text);
    if (!rows || !dim) return std::nullopt;
    // It might also be the first row of a file with two columns.
    const bool may_be_row = record.width() == 2 && (next == nullptr || next->width() == 2);
    if (may_be_row && options_.format != FileFormat::kWord2vec) {
      if (!by_blanks()) return std::nullopt;
      const Spelling below = next != nullptr ? next->cells[0].spelling : Spelling::kText;
      if (below == Spelling::kInteger && *dim != 1) return std::nullopt;
      if (below == Spelling::kDecimal && *dim > 2) return std::nullopt;
    }
    return DeclaredShape{record.line, *rows, *dim};
  }

  // A damaged first row must not pass for a title, so a line with a number in it rarely does.
  bool IsTitle(size_t i) const {
    const SampleRecord& record = records_[i];
    const SampleRecord* const next = After(i);
    if (IsLabels(record)) {
      return next == nullptr || IsLabels(*next) || next->width() != record.width() ||
             record.width() == 1 ||
             !std::ranges::all_of(std::span(record.cells).subspan(1), IsNearlyNumber);
    }
    if (next == nullptr || record.cells[0].spelling != Spelling::kText) return false;
    if (record.text.starts_with('#')) {
      const bool prose = record.Count(Spelling::kText, 1) > 0;
      const bool keyless = next->cells[0].spelling == Spelling::kDecimal;
      if (prose ? keyless || record.Numbers() < next->Numbers(1)
                : keyless && record.width() != next->width())
        return true;
    }
    if (!by_blanks() || record.Count(Spelling::kText, 1) == 0) return false;
    if (ShapeAt(i + 1)) return true;
    return record.Count(Spelling::kDecimal) == 0 && record.Numbers() < records_.back().Numbers(1);
  }

  // Lines such as "Rows,3" may stand above a header that is wider than they are.
  void SkipDetails() {
    size_t widest = 0;
    for (size_t i = first_row_; i + 1 < std::min(records_.size(), kMaxDetailLines); ++i) {
      const SampleRecord& record = records_[i];
      if (!IsLabels(record)) {
        widest = std::max(widest, record.width());
      } else if (widest > 0 && record.width() > widest && !IsLabels(records_[i + 1]) &&
                 records_[i + 1].width() == record.width()) {
        first_row_ = i + 1;
        return;
      }
    }
  }

  absl::StatusOr<bool> FirstRowIsHeader() const {
    if (rows().empty()) return false;
    const SampleRecord& first = rows().front();
    const SampleRecord::Cell& corner = first.cells[0];
    const bool labelled = first_row_ > 0 && records_[first_row_ - 1].width() == first.width();
    if (options_.header) return *options_.header && !labelled;
    if (labelled || options_.format == FileFormat::kGlove) return false;
    const bool over_decimals =
        rows().size() > 1 && std::ranges::all_of(rows().subspan(1), [&](const SampleRecord& row) {
          return row.Count(Spelling::kInteger, corner.IsNumber() ? 0 : 1) == 0;
        });
    if (corner.IsNumber()) {
      const bool from_zero = CountsColumns(first, 0, 0);
      if (from_zero && over_decimals) return true;
      if (first.width() < 3 || (!from_zero && !CountsColumns(first, 0, 1))) return false;
      return MostlyDecimalsFollow() ? IsNumberingHeader() : false;
    }
    const bool named = IsKeyName(corner.text);
    const bool over_ids = rows().size() > 1 && rows()[1].cells[0].spelling == Spelling::kInteger;
    const bool of_integers = named && first.Count(Spelling::kInteger) + 1 == first.width();
    if (of_integers && over_decimals) return true;
    const bool from_zero = CountsColumns(first, 1, 0);
    if (by_blanks() || (!from_zero && !CountsColumns(first, 1, 1))) {
      if (of_integers && MostlyDecimalsFollow()) return UnclearHeader();
      return false;
    }
    if (named && (from_zero || over_ids || corner.text.empty())) return true;
    if (!named && (!MostlyDecimalsFollow() || first.width() < 3)) return false;
    if (from_zero && over_decimals) return true;
    return IsNumberingHeader();
  }

  // Spreadsheets write a whole value, such as each in a row of zeros, as an integer.
  bool MostlyDecimalsFollow() const {
    size_t decimals = 0;
    size_t integers = 0;
    for (const SampleRecord& row : rows().subspan(1)) {
      decimals += row.Count(Spelling::kDecimal, 1);
      integers += row.Count(Spelling::kInteger, 1);
    }
    return decimals > integers;
  }

  // For a first line that counts its columns, as a short row might by chance.
  absl::StatusOr<bool> IsNumberingHeader() const {
    if (rows().front().width() > kMaxCountingRow && MostlyDecimalsFollow()) return true;
    return UnclearHeader();
  }

  absl::Status UnclearHeader() const {
    const SampleRecord& first = rows().front();
    return Fault("line %d may be a header or a row: give --header=yes or --header=no. It is %s",
                 first.line, Quoted(first.text));
  }

  absl::Status FindFirstRow() {
    if (layout_.guarded) {
      first_row_ = 1;
      return absl::OkStatus();
    }
    for (; first_row_ < records_.size(); ++first_row_) {
      layout_.shape = ShapeAt(first_row_);
      if (layout_.shape) {
        ++first_row_;
        return absl::OkStatus();
      }
      if (options_.header == false || !IsTitle(first_row_)) break;
    }
    if (options_.format == FileFormat::kWord2vec) {
      return Fault("a word2vec file begins with its numbers of rows and of values, unlike %s",
                   Quoted(records_[0].text));
    }
    if (options_.header == false) return absl::OkStatus();
    SkipDetails();
    RB_ASSIGN_OR_RETURN(const bool header, FirstRowIsHeader());
    if (header) ++first_row_;
    return absl::OkStatus();
  }

  // Keys may have blanks in them, so it goes by the numbers at the ends of the lines.
  size_t UsualWidth() const {
    std::map<size_t, size_t> votes;
    size_t best = 0;
    for (const SampleRecord& row : rows()) {
      size_t width = 1;
      while (width < row.width() && row.cells[row.width() - width].spelling != Spelling::kText) {
        ++width;
      }
      votes[width] += width == row.width() ? 2 : 1;
      if (votes[width] > votes[best]) best = width;
    }
    return best;
  }

  absl::Status FindWidth() {
    if (rows().empty()) {
      const SampleRecord& last = records_.back();
      if (layout_.shape) {
        layout_.width = layout_.shape->dim + 1;
      } else if (records_.size() == 1 && last.width() > 1 && !by_blanks() &&
                 IsKeyName(last.cells[0].text)) {
        layout_.width = last.width();
      } else {
        return Fault("no row of numbers was found. Line %d is %s", last.line, Quoted(last.text));
      }
      return absl::OkStatus();
    }
    layout_.width = by_blanks() ? UsualWidth() : rows().front().width();
    if (by_blanks() && options_.dim > 0) {
      layout_.width = std::min<size_t>(layout_.width, options_.dim + 1);
    }
    // A few rows that are too short or too long are then named as such.
    const auto as_declared = [&](const SampleRecord& row) {
      return row.width() == layout_.shape->dim + 1;
    };
    if (layout_.shape && std::ranges::any_of(rows(), as_declared)) {
      layout_.width = layout_.shape->dim + 1;
    }
    return absl::OkStatus();
  }

  // Of several lines of labels, as with a row of units, the fullest has the names.
  absl::Status FindHeader() {
    if (layout_.shape) return absl::OkStatus();
    const auto rank = [&](const SampleRecord& record) {
      const auto names_keys = [](const auto& cell) {
        return !cell.text.empty() && IsKeyName(cell.text);
      };
      return std::tuple(record.width() == layout_.width,
                        std::ranges::any_of(record.cells, names_keys),
                        record.width() - record.Count(Spelling::kEmpty));
    };
    for (const SampleRecord& record : std::span(records_).first(first_row_)) {
      if (header_ == nullptr || rank(record) >= rank(*header_)) header_ = &record;
    }
    if (header_ == nullptr) return absl::OkStatus();
    // R gives no name to the column of the rows' names.
    const bool lacks_corner = header_->width() + 1 == layout_.width && header_->width() > 1 &&
                              !IsKeyName(header_->cells[0].text) && !by_blanks();
    if (header_->width() != layout_.width && !lacks_corner) {
      const SampleRecord& header = *std::exchange(header_, nullptr);
      if (by_blanks() || header.width() < 3) return absl::OkStatus();
      return Fault("line %d has %s, but the header on line %d has %d", layout_.first_line,
                   Counted(layout_.width, "cell"), header.line, header.width());
    }
    layout_.header = header_->text;
    if (lacks_corner) names_.emplace_back();
    for (const SampleRecord::Cell& cell : header_->cells) names_.push_back(cell.text);
    if (names_[0].starts_with('#')) names_[0] = std::string(Trimmed(names_[0].substr(1)));
    return absl::OkStatus();
  }

  void NoteSkipped() {
    std::vector<const SampleRecord*> skipped;
    for (const SampleRecord& record : std::span(records_).first(first_row_)) {
      if (layout_.shape && layout_.shape->line == record.line) continue;
      if (&record != header_ || by_blanks() || record.Numbers() > 0) skipped.push_back(&record);
    }
    if (skipped.empty()) return;
    layout_.notes.push_back(absl::StrFormat(
        "line %d%s was taken for a heading, not for a row: %s", skipped[0]->line,
        skipped.size() > 1 ? absl::StrFormat(", like %d more,", skipped.size() - 1) : "",
        Quoted(skipped[0]->text)));
  }

  // The rows that have the right width, each key in one cell.
  std::vector<SampleRecord> WholeRows() const {
    std::vector<SampleRecord> whole;
    for (SampleRecord row : rows()) {
      if (row.text == layout_.header) continue;
      if (by_blanks() && row.width() > layout_.width) {
        if (row.Count(Spelling::kText) == 0 || row.Numbers() == 0) continue;
        const auto end = row.cells.end() - static_cast<ptrdiff_t>(layout_.width - 1);
        SampleRecord::Cell& key = row.cells[0];
        for (auto cell = row.cells.begin() + 1; cell != end; ++cell) key.text += ' ' + cell->text;
        key.spelling = Spelling::kText;
        row.cells.erase(row.cells.begin() + 1, end);
      }
      if (row.width() == layout_.width) whole.push_back(std::move(row));
    }
    return whole;
  }

  absl::Status CheckDeclaredDim() const {
    const size_t dim = layout_.value_columns.size();
    if (layout_.shape && layout_.shape->dim != dim && !rows().empty()) {
      return Fault("line %d has %s, but the header on line %d says %d", layout_.first_line,
                   Counted(dim, "value"), layout_.shape->line, layout_.shape->dim);
    }
    if (dim <= kMaxDim) return absl::OkStatus();
    return Fault("line %d has %d values, and the limit is %d", layout_.first_line, dim, kMaxDim);
  }

  absl::Status ExamineKeys(std::span<const SampleRecord> whole) {
    if (!by_blanks() || !layout_.key_column || whole.empty()) return absl::OkStatus();
    layout_.quoted_keys =
        !options_.format && std::ranges::all_of(whole, [](const SampleRecord& row) {
          const std::string& key = row.cells[0].text;
          return key.size() > 2 && key.starts_with('"') && key.ends_with('"');
        });
    const auto holds_value = [](const SampleRecord& row) {
      const std::string& key = row.cells[0].text;
      const size_t mark = key.find_last_of(",;");
      return mark != std::string::npos && SpellingOf(key.substr(mark + 1)) == Spelling::kDecimal;
    };
    if (options_.format || !std::ranges::all_of(whole, holds_value)) return absl::OkStatus();
    return Fault("line %d has one separator after its key and another between its values",
                 whole[0].line);
  }

  absl::Status FindDecimal(std::span<const SampleRecord> whole) {
    size_t points = 0;
    size_t commas = 0;
    std::string unclear;
    for (const SampleRecord& row : whole) {
      for (const size_t column : layout_.value_columns) {
        const auto& [text, spelling] = row.cells[column];
        if (spelling != Spelling::kDecimal) continue;
        if (text.find('.') != std::string::npos) ++points;
        if (text.find(',') == std::string::npos) continue;
        if (layout_.delimiter == ';' || !MayGroupThousands(text, ',')) {
          ++commas;
        } else if (unclear.empty()) {
          unclear = absl::StrFormat("line %d: the comma in %s", row.line, Quoted(text));
        }
      }
    }
    layout_.decimal = options_.decimal.value_or(commas > points ? ',' : '.');
    if (options_.decimal || unclear.empty() || commas + points > 0) return absl::OkStatus();
    return Fault("%s may mark decimals or thousands: if decimals, give --decimal=,", unclear);
  }

  const ReadOptions& options_;
  const std::vector<SampleRecord> records_;
  TextLayout layout_;
  size_t first_row_ = 0;
  const SampleRecord* header_ = nullptr;
  std::vector<std::string> names_;
};

}  // namespace

absl::StatusOr<TextLayout> FindLayout(TextSample sample, const Source& source,
                                      const ReadOptions& options) {
  return LayoutFinder(std::move(sample), options).Find(source);
}

}  // namespace rowbank::formats
