#include "client/formats/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "client/io/bytes.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

constexpr std::string_view kMinusSign = "\xe2\x88\x92";
constexpr size_t kMaxValueText = 20;

template <typename T>
bool ParseAll(std::string_view text, T& value) {
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && stop == text.end();
}

// As ParseValue, but the result may be NaN or infinite.
[[gnu::noinline]] std::optional<float> ParseAnyhow(std::string_view given, char decimal) {
  std::string text(Trimmed(given));
  if (text.starts_with(kMinusSign)) text.replace(0, kMinusSign.size(), "-");
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  for (size_t i = 0; i < text.size(); ++i) {
    char& c = text[i];
    if (c == (decimal == '.' ? ',' : '.') || c == 'x' || c == 'X') return std::nullopt;
    if (c == ',') c = '.';
    if ((c == 'd' || c == 'D') && (text[i + 1] == '+' || text[i + 1] == '-')) c = 'e';
  }
  // Unlike the standard's, this tells an overflow from an underflow.
  float value = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = absl::from_chars(text.data(), end, value);
  if (error == std::errc::invalid_argument || stop != end) return std::nullopt;
  if (error == std::errc()) return value;
  return std::copysign(std::abs(value) > 1 ? INFINITY : 0.0F, value);
}

// Such as "#DIV/0!", "#NAME?" or "#WERT!".
bool IsSpreadsheetError(std::string_view text) {
  return text.size() > 2 && text.starts_with('#') && (text.ends_with('!') || text.ends_with('?')) &&
         std::ranges::none_of(text, [](char c) { return IsBlank(c) || absl::ascii_islower(c); });
}

bool StandsForMissing(std::string_view text) {
  if (IsSpreadsheetError(text)) return true;
  const std::string lower = absl::AsciiStrToLower(std::string(text));
  for (const char* word : {"na", "n/a", "#n/a", "#nv", "<na>", "null", "none"}) {
    if (lower == word) return true;
  }
  return false;
}

}  // namespace

std::optional<uint64_t> ParseCount(std::string_view text) {
  uint64_t count = 0;
  return ParseAll(text, count) ? std::optional(count) : std::nullopt;
}

std::optional<int64_t> ParseId(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  int64_t id = 0;
  if (ParseAll(text, id)) return id;
  const std::optional<uint64_t> large = ParseCount(text);
  return large ? std::optional(static_cast<int64_t>(*large)) : std::nullopt;
}

std::optional<int64_t> ParsePlainId(std::string_view text) {
  const bool padded = text.starts_with("-0") || (text.starts_with('0') && text.size() > 1);
  return padded || text.starts_with('+') ? std::nullopt : ParseId(text);
}

std::optional<int64_t> ParseWhole(std::string_view text) {
  double value = 0;
  if (!ParseAll(text, value) || value != std::trunc(value) || std::abs(value) >= 0x1p53)
    return std::nullopt;
  return static_cast<int64_t>(value);
}

bool MayGroupThousands(std::string_view text, char mark) {
  if (text.starts_with('-')) text.remove_prefix(1);
  const size_t at = text.find(mark);
  return at >= 1 && at <= 3 && text.size() == at + 4 && text[0] != '0';
}

bool ParseValue(std::string_view text, char decimal, float& value) {
  if (decimal != '.' || !ParseAll(text, value)) [[unlikely]] {
    value = ParseAnyhow(text, decimal).value_or(NAN);
  }
  return std::isfinite(value);
}

absl::Status ValueError(std::string_view text, char decimal) {
  if (Trimmed(text).empty()) return Fault("the value is missing");
  if (ParseAnyhow(text, decimal)) {
    const bool has_digit = std::ranges::any_of(text, IsDigit);
    return Fault("%s is %s", Quoted(text), has_digit ? "too large for float32" : "not finite");
  }
  if (ParseAnyhow(text, decimal == '.' ? ',' : '.')) {
    return Fault("%s is not a number where the decimal mark is '%c' (--decimal sets it)",
                 Quoted(text), decimal);
  }
  const auto in_groups = [](char c) { return IsDigit(c) || c == '.' || c == ',' || c == '-'; };
  const bool grouped = IsDigit(text.back()) && std::ranges::count_if(text, in_groups) + 3 >=
                                                   std::max<ptrdiff_t>(std::ssize(text), 8);
  return Fault("%s is not a number%s", Quoted(text),
               grouped ? ": write digits alone, with no separators between thousands" : "");
}

Spelling SpellingOf(std::string_view text) {
  text = Trimmed(text);
  if (text.empty()) return Spelling::kEmpty;
  if (!ParseAnyhow(text, '.') && !ParseAnyhow(text, ',')) {
    return StandsForMissing(text) ? Spelling::kMissing : Spelling::kText;
  }
  if (std::ranges::none_of(text, IsDigit)) return Spelling::kMissing;
  const bool whole = text.find_first_of(".,eEdD") == std::string_view::npos;
  return whole ? Spelling::kInteger : Spelling::kDecimal;
}

void AppendValues(std::span<const float> values, char separator, std::string& text) {
  const size_t start = text.size();
  text.resize(start + values.size() * kMaxValueText);
  char* out = text.data() + start;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0) *out++ = separator;
    const float value = values[i];
    char* const first = out;
    // Python reads a float32 by way of a double. That rounds twice, and goes wrong for the shortest
    // text of this one alone.
    out = std::abs(value) == 7.038531e-26F
              ? std::to_chars(out, out + kMaxValueText, value, std::chars_format::general, 9).ptr
              : std::to_chars(out, out + kMaxValueText, value).ptr;
    if (value == std::trunc(value) && std::find(first, out, 'e') == out)
      out = std::copy_n(".0", 2, out);
  }
  text.resize(out - text.data());
}

}  // namespace rowbank::formats
