// Parses and formats numbers, independently of the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"

namespace rowbank::formats {

constexpr bool IsBlank(char c) { return c == ' ' || c == '\t'; }
constexpr bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Returns `text` without blanks at its ends.
constexpr std::string_view Trimmed(std::string_view text) {
  while (!text.empty() && IsBlank(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsBlank(text.back())) text.remove_suffix(1);
  return text;
}
// Returns `text` with its ASCII letters in lower case.
inline std::string Lowered(std::string_view text) {
  return absl::AsciiStrToLower(std::string(text));
}

// Accepts nothing but digits.
std::optional<uint64_t> ParseCount(std::string_view text);
// Accepts any way to write a 64-bit integer in decimal digits. One of 2^63 or more keeps its bits.
std::optional<int64_t> ParseId(std::string_view text);
// Accepts only an integer's canonical form, so not "007" or "+7".
std::optional<int64_t> ParsePlainId(std::string_view text);
// Accepts an integer in floating-point form, such as "7.0" or "7e+00", if that is exact.
std::optional<int64_t> ParseWhole(std::string_view text);

// Returns whether `mark` might separate thousands in `text`, as in "1,234".
bool MayGroupThousands(std::string_view text, char mark);

// Sets `value` to the nearest float32, and returns whether that is finite. `decimal` is '.' or ','.
// It also accepts a plus, a typographic minus, and Fortran's exponents.
[[nodiscard]] bool ParseValue(std::string_view text, char decimal, float& value);
// Explains why ParseValue has refused `text`.
absl::Status ValueError(std::string_view text, char decimal);

enum class Spelling {
  kEmpty,
  kText,
  kMissing,  // "nan", "inf", "N/A" and their like, which may also be words.
  kInteger,
  kDecimal,  // With a point, a comma or an exponent.
};

Spelling SpellingOf(std::string_view text);

// Appends each value in the fewest digits that read back as it, with `separator` between them. None
// is written as an integer, which could be taken for an id.
void AppendValues(std::span<const float> values, char separator, std::string& text);

}  // namespace rowbank::formats
