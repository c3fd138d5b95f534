#include "core/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <optional>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace rowbank {
namespace {

constexpr std::string_view kDigits = "0123456789";

template <typename Predicate>
bool AnyCharacter(std::string_view text, const Predicate& predicate) {
  while (!text.empty()) {
    if (predicate(TakeCharacter(text))) return true;
  }
  return false;
}

bool IsControl(uint32_t code) { return code < 0x20 || (code >= 0x7f && code <= 0x9f); }

// Marks of direction, and the separators of lines and paragraphs.
bool RearrangesText(uint32_t code) {
  return code == 0x61c || code == 0x200e || code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

// Appends the printable form of `text` up to about `limit` of its bytes. Returns what is left.
std::string_view AppendPrintable(std::string_view text, size_t limit, std::string& out) {
  for (const size_t size = text.size(); !text.empty() && size - text.size() < limit;) {
    std::string_view bytes = text;
    const auto [code, valid] = TakeCharacter(text);
    bytes.remove_suffix(text.size());
    if (valid && !IsControl(code) && !RearrangesText(code)) {
      out += bytes;
    } else if (bytes.size() == 1) {
      absl::StrAppendFormat(&out, "\\x%02x", uint32_t{code});
    } else {
      absl::StrAppendFormat(&out, "\\u%04x", uint32_t{code});
    }
  }
  return text;
}

std::string_view TakeAnyOf(std::string_view characters, std::string_view& text) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(taken.size());
  return taken;
}

std::optional<uint64_t> BytesInUnit(std::string_view text) {
  std::string unit(text.substr(0, text.find_last_not_of(" \t\r\n") + 1));
  absl::AsciiStrToLower(&unit);
  if (unit.empty() || unit == "b") return 1;
  const size_t index = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (index == std::string_view::npos || !(rest.empty() || rest == "ib" || rest == "b")) return {};
  uint64_t bytes = 1;
  for (size_t i = 0; i <= index; ++i) bytes *= rest == "b" ? 1000 : 1024;
  return bytes;
}

bool IsHost(std::string_view host) {
  const bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
  if (bracketed) host = host.substr(1, host.size() - 2);
  const std::string_view signs = bracketed ? ".-_:%" : ".-_";
  return bracketed == (host.find(':') != std::string_view::npos) &&
         std::ranges::all_of(host, [&](char c) {
           return absl::ascii_isalnum(c) || signs.find(c) != std::string_view::npos;
         });
}

}  // namespace

Character TakeCharacter(std::string_view& text) {
  const auto* const bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  utf8proc_int32_t code = bytes[0];
  const utf8proc_ssize_t size = code < 0x80 ? 1 : utf8proc_iterate(bytes, std::ssize(text), &code);
  text.remove_prefix(size > 0 ? size : 1);
  return {static_cast<char32_t>(size > 0 ? code : bytes[0]), size > 0};
}

bool IsUtf8(std::string_view text) {
  return !AnyCharacter(text, [](const Character& c) { return !c.valid; });
}

bool HasControlCharacter(std::string_view text) {
  return AnyCharacter(text, [](const Character& c) { return c.valid && IsControl(c.code); });
}

std::string Printable(std::string_view text) {
  std::string out;
  AppendPrintable(text, text.size(), out);
  return out;
}

size_t DisplayWidth(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) width += utf8proc_charwidth(static_cast<int>(TakeCharacter(text).code));
  return width;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLimit = 256;  // Every table's name fits.
  std::string out = "'";
  if (!AppendPrintable(text, kLimit, out).empty()) out += "...";
  return out + "'";
}

std::string QuotedList(const std::vector<std::string>& names) {
  return absl::StrJoin(names, ", ",
                       [](std::string* out, const std::string& name) { *out += Quoted(name); });
}

absl::StatusOr<uint64_t> ParseBytes(std::string_view text) {
  std::string_view rest = text;
  TakeAnyOf(" \t", rest);
  const std::string_view whole = TakeAnyOf(kDigits, rest);
  std::string_view fraction;
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    fraction = TakeAnyOf(kDigits, rest);
  }
  TakeAnyOf(" \t", rest);
  const std::optional<uint64_t> unit = BytesInUnit(rest);
  if ((whole.empty() && fraction.empty()) || !unit || (*unit == 1 && !fraction.empty())) {
    return absl::InvalidArgumentError(Quoted(text) +
                                      " is not a size such as 512MiB, 2GiB or a count of bytes");
  }
  uint64_t part = 0;
  for (size_t i = fraction.size(); i-- > 0;) part = (part + (fraction[i] - '0') * *unit) / 10;
  uint64_t count = 0;
  const std::errc error = std::from_chars(whole.data(), whole.data() + whole.size(), count).ec;
  const absl::uint128 bytes = absl::uint128(count) * *unit + part;
  if (error == std::errc::result_out_of_range || absl::Uint128High64(bytes) != 0) {
    return absl::InvalidArgumentError(Quoted(text) + " is too large a size");
  }
  return absl::Uint128Low64(bytes);
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;
  return FormatNumber(std::round(value * 10) / 10) + " " + kUnits[unit];
}

std::string FormatNumber(double value) {
  if (std::isnan(value)) return "nan";
  std::array<char, 32> digits;
  char* const first = digits.data();
  return {first,
          std::to_chars(first, first + digits.size(), value, std::chars_format::general).ptr};
}

absl::StatusOr<HostPort> ParseHostPort(std::string_view address) {
  const auto refuse = [&](std::string_view cause) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s is not an address of the form HOST:PORT: %s", Quoted(address), cause));
  };
  if (address.find("://") != std::string_view::npos) return refuse("leave out the scheme");
  const size_t colon = address.rfind(':');
  if (colon == std::string_view::npos || address.ends_with(']')) return refuse("it has no port");
  const std::string_view host = address.substr(0, colon);
  const std::string_view digits = address.substr(colon + 1);
  if (host.empty()) return refuse("it has no host");
  if (!IsHost(host)) {
    return refuse("the host must be a name, an IPv4 address, or an IPv6 address in brackets");
  }
  uint16_t port = 0;
  const std::from_chars_result result =
      std::from_chars(digits.data(), digits.data() + digits.size(), port);
  if (result.ec != std::errc() || result.ptr != digits.data() + digits.size()) {
    return refuse("the port must be a number from 0 to 65535");
  }
  return HostPort{std::string(host), port};
}

}  // namespace rowbank
