#include "client/formats/records.h"

#include <algorithm>

#include "client/formats/numbers.h"
#include "core/status.h"
#include "rowbank/keys.h"
#include "rowbank/spec.h"

namespace rowbank::formats {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxCells = kMaxDim + 1024;
constexpr int kMaxBrokenCells = 16;  // In one record.

// The first quote from `at` on that is not doubled.
size_t FindClosingQuote(std::string_view text, size_t at) {
  while ((at = text.find('"', at)) != kNone && text.substr(at).starts_with("\"\"")) at += 2;
  return at;
}

void SplitAtBlanks(std::string_view line, std::vector<Cell>& cells) {
  const char* at = line.data();
  const char* const end = at + line.size();
  while (cells.size() < kMaxCells) {
    while (at != end && IsBlank(*at)) ++at;
    if (at == end) return;
    const char* const first = at;
    while (at != end && !IsBlank(*at)) ++at;
    cells.push_back({{first, at}});
  }
}

// Returns whether a quote was left open.
bool Split(std::string_view line, char delimiter, std::vector<Cell>& cells) {
  cells.clear();
  if (delimiter == kBlanks) {
    SplitAtBlanks(line, cells);
    return false;
  }
  bool open = false;
  for (size_t at = 0; at <= line.size() && cells.size() < kMaxCells;) {
    size_t end = std::min(line.find(delimiter, at), line.size());
    Cell cell = {Trimmed(line.substr(at, end - at))};
    if (cell.text.starts_with('"') && !open) {
      const size_t first = cell.text.data() - line.data() + 1;
      const size_t close = FindClosingQuote(line, first);
      const size_t next = std::min(line.find(delimiter, close), line.size());
      open = close == kNone;
      if (!open && Trimmed(line.substr(close + 1, next - close - 1)).empty()) {
        cell = {line.substr(first, close - first), /*quoted=*/true};
        end = next;
      }
    }
    cells.push_back(cell);
    at = end + 1;
  }
  return open;
}

bool EndsWithNumber(const std::vector<Cell>& cells) {
  const size_t width = WidthOf(cells);
  return width > 1 && SpellingOf(cells[width - 1].text) >= Spelling::kInteger;
}

}  // namespace

std::string Cell::Unescaped() const {
  if (!quoted) return std::string(text);
  std::string plain;
  for (size_t i = 0; i < text.size(); i += text[i] == '"' ? 2 : 1) plain += text[i];
  return plain;
}

void SplitLine(std::string_view line, char delimiter, std::vector<Cell>& cells) {
  Split(line, delimiter, cells);
}

size_t WidthOf(const std::vector<Cell>& cells) {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].text.empty()) --width;
  return width;
}

absl::StatusOr<bool> Records::Next() {
  empty_row_ = 0;
  do {
    joined_.clear();
    RB_ASSIGN_OR_RETURN(const bool more, lines_.Next());
    if (!more) return false;
    line_ = lines_.number();
    const bool open = Split(lines_.text(), delimiter_, cells_);
    if (open && (strict_ || !EndsWithNumber(cells_))) RB_RETURN_IF_ERROR(JoinLines());
    const bool has_cells = cells_.size() > 1 || (cells_.size() == 1 && cells_[0].quoted);
    if (empty_row_ == 0 && has_cells && WidthOf(cells_) == 0) empty_row_ = line_;
  } while (WidthOf(cells_) == 0);
  if (cells_.size() < kMaxCells) return true;
  return Fault("line %d has more than %d values, which is the limit", line_, kMaxDim);
}

absl::Status Records::JoinLines() {
  joined_ = lines_.text();
  const size_t limit = joined_.size() + 4 * kMaxKeyBytes;
  for (int closed = 0; joined_.size() < limit && closed < kMaxBrokenCells;) {
    joined_ += lines_.ending();
    RB_ASSIGN_OR_RETURN(const bool more, lines_.Next());
    if (!more) break;
    joined_ += lines_.text();
    if (FindClosingQuote(lines_.text(), 0) == kNone) continue;
    if (!Split(joined_, delimiter_, cells_)) return absl::OkStatus();
    ++closed;
  }
  return Fault("line %d has a quote that is never closed", line_);
}

}  // namespace rowbank::formats
