// Numbers as text, whatever the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace rowbank::formats {

constexpr bool IsBlank(char c) { return c == ' ' || c == '\t'; }
constexpr bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Without blanks at its ends.
std::string_view Trimmed(std::string_view text);

// Digits alone.
std::optional<uint64_t> ParseCount(std::string_view text);
// Any way to write an int64 in decimal digits.
std::optional<int64_t> ParseId(std::string_view text);
// Only the way in which it would be written again, so not "007" or "+7".
std::optional<int64_t> ParsePlainId(std::string_view text);
// An integer as floating point has it, such as "7.0" or "7e+00", while that is exact.
std::optional<int64_t> ParseWhole(std::string_view text);

// Whether `mark` might stand between thousands in it, as in "1,234".
bool MayGroupThousands(std::string_view text, char mark);

// The nearest float32, if that is finite. `decimal` is '.' or ','. It also takes a plus, a
// typographic minus, and Fortran's exponents.
[[nodiscard]] bool ParseValue(std::string_view text, char decimal, float& value);
// Why ParseValue has refused.
absl::Status ValueError(std::string_view text, char decimal);

enum class Spelling {
  kEmpty,
  kText,
  kMissing,  // "nan", "inf", "N/A" and their like, which may also be words.
  kInteger,
  kDecimal,  // With a point, a comma or an exponent.
};

Spelling SpellingOf(std::string_view text);

// The fewest digits that read back as each value, and never those of an integer, which could be
// taken for an id. `separator` goes between them.
void AppendValues(std::span<const float> values, char separator, std::string& text);

}  // namespace rowbank::formats
