#include "client/formats/text_sample.h"

#include <algorithm>
#include <span>
#include <utility>

#include "client/formats/delimited.h"
#include "client/formats/records.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

constexpr size_t kFewestRecords = 4;
constexpr size_t kMostRecords = 200;
constexpr size_t kSampleBytes = size_t{256} << 10;

bool IsEnough(size_t records, size_t bytes) {
  return records >= kMostRecords || (records >= kFewestRecords && bytes >= kSampleBytes);
}

// How well a delimiter explains some lines.
struct Fit {
  size_t number_bytes = 0;
  size_t whole_lines = 0;  // Those that it cuts, with a number at the end.
  size_t cut_lines = 0;
};

Fit FitOf(const std::vector<std::string>& lines, char delimiter) {
  Fit fit;
  std::vector<Cell> cells;
  for (const std::string& line : lines) {
    SplitLine(line, delimiter, cells);
    const size_t width = WidthOf(cells);
    if (width > 1) ++fit.cut_lines;
    for (size_t i = 0; i < width; ++i) {
      if (SpellingOf(cells[i].text) < Spelling::kInteger) continue;
      // A comma counts as half a digit, so that "1,5" alone is two numbers, and "a;1,5" is one.
      const std::string_view text = cells[i].text;
      fit.number_bytes += 2 * text.size() - std::ranges::count(text, ',') + (width > 1 ? 1 : 0);
      if (i + 1 == width && width > 1) ++fit.whole_lines;
    }
  }
  return fit;
}

char ChooseDelimiter(const std::vector<std::string>& lines, const ReadOptions& options) {
  const std::optional<FileFormat> format = options.format;
  if (format == FileFormat::kTsv) return '\t';
  const bool words = format == FileFormat::kWord2vec || format == FileFormat::kGlove;
  char best = ',';
  Fit best_fit;
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    if ((words && delimiter != '\t') || delimiter == options.decimal) continue;
    const Fit fit = FitOf(lines, delimiter);
    if (fit.cut_lines > 0 &&
        (best_fit.cut_lines == 0 || fit.number_bytes > best_fit.number_bytes)) {
      best = delimiter;
      best_fit = fit;
    }
  }
  if (best_fit.cut_lines == 0)
    return format == FileFormat::kCsv && !options.decimal ? ',' : kBlanks;
  // Blanks also find the numbers in keys such as "route 66".
  const Fit blanks = FitOf(lines, kBlanks);
  const std::optional<FileFormat> said = format ? format : options.format_of_path;
  const bool favoured = best == '\t' || said == FileFormat::kCsv || said == FileFormat::kTsv;
  if (favoured && 2 * best_fit.whole_lines > blanks.whole_lines) return best;
  // Keys such as "123|456" have separators of their own.
  const bool of_words = said == FileFormat::kWord2vec || said == FileFormat::kGlove;
  if (of_words && best_fit.whole_lines == 0 && blanks.whole_lines == lines.size()) return kBlanks;
  // In a single column, a comma may be either. That is then found to be unclear.
  if (blanks.cut_lines == 0) return best;
  return blanks.number_bytes > best_fit.number_bytes ? kBlanks : best;
}

absl::StatusOr<std::vector<std::string>> FirstLines(Lines lines) {
  std::vector<std::string> first;
  for (size_t bytes = 0; !IsEnough(first.size(), bytes); bytes += lines.text().size()) {
    RB_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    // A later line may have a key with a NUL, which an export writes only below a header.
    if (first.empty()) RB_RETURN_IF_ERROR(lines.CheckNoNul());
    if (!Trimmed(lines.text()).empty()) first.emplace_back(lines.text());
  }
  return first;
}

}  // namespace

size_t SampleRecord::Count(Spelling spelling, size_t first) const {
  return std::ranges::count(std::span(cells).subspan(std::min(first, width())), spelling,
                            &Cell::spelling);
}

absl::StatusOr<TextSample> TakeSample(const Lines& start, const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const std::vector<std::string> lines, FirstLines(start));
  if (lines.empty()) return Fault("the file is empty");
  TextSample sample;
  const std::optional<char> own =
      options.format == FileFormat::kGlove ? std::nullopt : GuardedDelimiter(lines[0]);
  sample.guarded = own.has_value();
  sample.delimiter = own ? *own : ChooseDelimiter(lines, options);

  Records records(start, sample.delimiter, sample.guarded);
  for (size_t bytes = 0; !IsEnough(sample.records.size(), bytes); bytes += records.text().size()) {
    RB_ASSIGN_OR_RETURN(const bool more, records.Next());
    if (!more) break;
    SampleRecord record = {records.line(), std::string(records.text()), {}};
    for (const Cell& cell : std::span(records.cells()).first(WidthOf(records.cells()))) {
      record.cells.push_back({cell.Unescaped(), SpellingOf(cell.text)});
    }
    sample.records.push_back(std::move(record));
  }
  if (sample.records.empty()) return Fault("the file has nothing but separators");
  return sample;
}

}  // namespace rowbank::formats
