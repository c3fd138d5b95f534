#include "client/cli/output.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <clocale>
#include <cstdlib>
#include <cwchar>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/cli/command_line.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

// How many columns of a terminal some printable UTF-8 takes.
size_t DisplayWidth(const std::string& text) {
  static const auto utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const auto before = uselocale(utf8);
  std::wstring wide(text.size(), 0);
  const size_t length = std::mbstowcs(wide.data(), text.c_str(), wide.size());
  const int width = length <= wide.size() ? wcswidth(wide.data(), length) : -1;
  uselocale(before);
  return width < 0 ? text.size() : width;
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

std::string ShortestText(float value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

absl::Status Confirm(const std::string& act, const std::string& question,
                     const std::string& refusal) {
  if (isatty(STDIN_FILENO) == 0) {
    return UsageError(absl::StrFormat("to %s with no terminal to ask on, give --yes", act));
  }
  absl::FPrintF(stderr, "%s [y/N] ", question);
  std::string answer;
  std::getline(std::cin, answer);
  answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
  return answer == "y" || answer == "yes" ? absl::OkStatus() : absl::CancelledError(refusal);
}

Progress::Progress(std::string label, int64_t total)
    : label_(std::move(label)), total_(total), visible_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (visible_) absl::FPrintF(stderr, "\r\x1b[K");
}

void Progress::Update(int64_t done) {
  if (!visible_ || absl::Now() < next_draw_) return;
  next_draw_ = absl::Now() + absl::Milliseconds(250);
  absl::FPrintF(stderr, "\r%s: %s of %s\x1b[K", label_, WithCommas(done), WithCommas(total_));
}

}  // namespace rowbank::cli
