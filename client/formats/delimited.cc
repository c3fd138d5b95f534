#include "client/formats/delimited.h"

#include <algorithm>
#include <string>

#include "client/formats/numbers.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

constexpr std::string_view kGuardedColumn = "string_key";
constexpr char kGuard = '\'';

bool NeedsGuard(std::string_view key) {
  if (key.empty()) return false;
  const auto first = static_cast<uint8_t>(key[0]);
  if (first <= ' ' || IsDigit(key[0]) ||
      std::string_view("=+-@'\".,$%(|").find(key[0]) != std::string_view::npos) {
    return true;
  }
  const bool has_digit = std::ranges::any_of(key, IsDigit);
  // Full-width signs and digits, and currencies.
  if (first >= 0x80) return has_digit || key.starts_with("\xef\xbc");
  const std::string lower = Lowered(key.substr(0, 6));
  if (first == '#') return lower == "#n/a" || key.ends_with('!') || key.ends_with('?');
  if (lower == "true" || lower == "false") return true;
  // "MARCH1" and "sept2" become dates.
  constexpr std::string_view kMonths[] = {"jan", "feb", "mar", "apr", "may", "jun",
                                          "jul", "aug", "sep", "oct", "nov", "dec"};
  return has_digit && std::ranges::count(kMonths, std::string_view(lower).substr(0, 3)) > 0;
}

bool NeedsQuotes(std::string_view key) {
  return key.empty() || IsBlank(key.front()) || IsBlank(key.back()) || key.starts_with('#') ||
         key.find_first_of(",;|\t\"\r\n") != std::string_view::npos;
}

std::string HeaderLine(std::string_view key, char delimiter, int dim) {
  std::string line(key);
  for (int i = 0; i < dim; ++i) absl::StrAppendFormat(&line, "%cv%d", delimiter, i);
  return line;
}

class DelimitedWriter : public RowWriter {
 public:
  DelimitedWriter(char delimiter, Sink& sink, const WriteOptions& options)
      : delimiter_(delimiter), sink_(sink), options_(options) {
    if (options.names == RowNames::kPositions) return;
    const bool ids = options.names == RowNames::kIds;
    text_ = HeaderLine(ids                ? "id"
                       : options.raw_keys ? "key"
                                          : kGuardedColumn,
                       delimiter, options.dim) +
            '\n';
  }

  absl::Status Write(const RowBatch& rows) override {
    is_empty_ &= rows.ids.empty();
    for (size_t i = 0; i < rows.ids.size(); ++i) {
      if (options_.names == RowNames::kIds) text_ += std::to_string(rows.ids[i]);
      if (options_.names == RowNames::kStrings) AppendKey((*rows.keys)[i]);
      if (options_.names != RowNames::kPositions) text_ += delimiter_;
      AppendValues(rows.values.subspan(i * options_.dim, options_.dim), delimiter_, text_);
      text_ += '\n';
      RB_RETURN_IF_ERROR(sink_.WriteIfFull(text_));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    return sink_.Write(is_empty_ && !text_.empty() ? text_ + '\n' : text_);
  }

 private:
  void AppendKey(std::string_view key) {
    const bool quoted = NeedsQuotes(key);
    if (quoted) text_ += '"';
    if (!options_.raw_keys && NeedsGuard(key)) text_ += kGuard;
    for (const char c : key) text_.append(c == '"' ? 2 : 1, c);
    if (quoted) text_ += '"';
  }

  const char delimiter_;
  Sink& sink_;
  const WriteOptions options_;
  std::string text_;
  bool is_empty_ = true;
};

}  // namespace

std::optional<char> GuardedDelimiter(std::string_view first_line) {
  // A spreadsheet may have saved it again, with quotes.
  if (first_line.starts_with('"')) first_line.remove_prefix(1);
  if (!first_line.starts_with(kGuardedColumn)) return std::nullopt;
  first_line.remove_prefix(kGuardedColumn.size());
  if (first_line.starts_with('"')) first_line.remove_prefix(1);
  for (const char delimiter : {',', ';', '\t'}) {
    if (first_line.starts_with(delimiter)) return delimiter;
  }
  return std::nullopt;
}

absl::StatusOr<int> DimOfEmptyExport(Lines lines) {
  RB_RETURN_IF_ERROR(lines.Next().status());
  const std::string header(lines.text());
  RB_ASSIGN_OR_RETURN(const std::string_view rest, lines.Following(2));
  const size_t end = header.find_first_of(",\t");
  if (rest != "\n" || end == std::string::npos) return 0;
  const auto dim = static_cast<int>(std::ranges::count(header, header[end]));
  const auto is_header = [&](std::string_view key) {
    return header == HeaderLine(key, header[end], dim);
  };
  return dim <= kMaxDim && (is_header("id") || is_header("key") || is_header(kGuardedColumn)) ? dim
                                                                                              : 0;
}

std::string_view WithoutGuard(std::string_view key) {
  return key.starts_with(kGuard) && NeedsGuard(key.substr(1)) ? key.substr(1) : key;
}

std::unique_ptr<RowWriter> MakeDelimitedWriter(char delimiter, Sink& sink,
                                               const WriteOptions& options) {
  return std::make_unique<DelimitedWriter>(delimiter, sink, options);
}

}  // namespace rowbank::formats
