#include "client/cli/support/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/cli/support/command_line.h"
#include "core/clock.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

size_t TerminalColumns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void PrintJson(const Json& json) {
  absl::PrintF("%s\n", json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

std::string FormatColumns(const Lines& lines, std::string_view alignment) {
  std::vector<size_t> widths;
  for (const auto& line : lines) {
    widths.resize(std::max(widths.size(), line.size()));
    for (size_t i = 0; i < line.size(); ++i) {
      widths[i] = std::max(widths[i], DisplayWidth(Printable(line[i])));
    }
  }
  std::string text;
  for (const auto& line : lines) {
    size_t blanks = 0;  // Held back until more text follows, so that no line ends in them.
    for (size_t i = 0; i < line.size(); ++i) {
      const std::string cell = Printable(line[i]);
      const size_t padding = widths[i] - DisplayWidth(cell);
      const bool right = alignment[std::min(i, alignment.size() - 1)] == 'r';
      if (right) blanks += padding;
      if (!cell.empty()) text.append(std::exchange(blanks, 0), ' ').append(cell);
      blanks += right ? 2 : padding + 2;
    }
    text += '\n';
  }
  return text;
}

void PrintColumns(const Lines& lines, std::string_view alignment) {
  absl::PrintF("%s", FormatColumns(lines, alignment));
}

std::string WithCommas(int64_t number) {
  std::string text = std::to_string(number);
  const int first_digit = number < 0 ? 1 : 0;
  for (int at = static_cast<int>(text.size()) - 3; at > first_digit; at -= 3) text.insert(at, ",");
  return text;
}

std::string Counted(int64_t count, const char* noun) {
  return absl::StrFormat("%s %s%s", WithCommas(count), noun, count == 1 ? "" : "s");
}

std::string ShortestText(float value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

double JsonNumber(float value) { return std::strtod(ShortestText(value).c_str(), nullptr); }

bool CanAsk() { return isatty(STDIN_FILENO) != 0; }

absl::Status Confirm(const std::string& act, const std::string& question,
                     const std::string& refusal) {
  if (!CanAsk()) {
    return UsageError(absl::StrFormat("to %s with no terminal to ask on, give --yes", act));
  }
  absl::FPrintF(stderr, "%s [y/N] ", question);
  std::string answer;
  std::getline(std::cin, answer);
  answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
  return answer == "y" || answer == "yes" ? absl::OkStatus() : absl::CancelledError(refusal);
}

std::string FormatProgress(std::string_view label, int64_t done, int64_t total,
                           absl::Duration elapsed, size_t columns) {
  constexpr size_t kMinBar = 8;
  constexpr size_t kMaxBar = 30;
  constexpr size_t kRoomForTime = 14;
  if (total <= 0) return absl::StrFormat("%s: %s", label, WithCommas(done)).substr(0, columns);
  const double share = std::clamp(static_cast<double>(done) / static_cast<double>(total), 0.0, 1.0);
  const std::string all = WithCommas(total);
  std::string counts = absl::StrFormat(" %3d%%  %*s of %s", static_cast<int>(100 * share),
                                       all.size(), WithCommas(done), all);
  const size_t used = label.size() + 3 + counts.size() + kRoomForTime;
  if (used + kMinBar > columns) return (std::string(label) + counts).substr(0, columns);
  if (elapsed >= absl::Seconds(2) && share > 0 && share < 1) {
    const absl::Duration left = absl::Ceil(elapsed * ((1 - share) / share), absl::Seconds(1));
    counts += "  " + absl::FormatDuration(left) + " left";
  }
  std::string bar(std::min(kMaxBar, columns - used), '-');
  std::fill_n(bar.begin(), static_cast<size_t>(share * static_cast<double>(bar.size())), '#');
  return absl::StrFormat("%s [%s]%s", label, bar, counts).substr(0, columns);
}

Progress::Progress(std::string label, int64_t total)
    : label_(std::move(label)),
      total_(total),
      visible_(isatty(STDERR_FILENO) != 0),
      start_(SteadyNow()) {}

Progress::~Progress() {
  if (visible_) absl::FPrintF(stderr, "\r\x1b[K");
}

void Progress::Update(int64_t done) {
  if (!visible_ || SteadyNow() < next_draw_) return;
  next_draw_ = SteadyNow() + absl::Milliseconds(250);
  // A line that reaches the last column may wrap, and could not be erased.
  absl::FPrintF(stderr, "\r%s\x1b[K",
                FormatProgress(label_, done, total_, SteadyNow() - start_, TerminalColumns() - 1));
}

std::function<void(int64_t, int64_t)> ShowProgress(const char* label) {
  return [label, line = std::make_shared<std::optional<Progress>>()](int64_t done, int64_t total) {
    if (!*line) line->emplace(label, total);
    (*line)->set_total(total);
    (*line)->Update(done);
  };
}

}  // namespace rowbank::cli
