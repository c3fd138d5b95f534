// Checks, parses and formats the text that people type and read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace rowbank {

struct Character {
  char32_t code;  // The code point or, if the character is not valid, its one byte.
  bool valid;
};

// Removes the first UTF-8 character, or one stray byte, from `text`, which must not be empty.
Character TakeCharacter(std::string_view& text);

bool IsUtf8(std::string_view text);

// Whether `text` has a character below U+0020, or from U+007F to U+009F.
bool HasControlCharacter(std::string_view text);

// Returns `text` as valid UTF-8 that cannot drive a terminal. Control characters, direction
// overrides and stray bytes become escapes such as \x1b.
std::string Printable(std::string_view text);

// Returns how many columns of a terminal the printable `text` takes.
size_t DisplayWidth(std::string_view text);

// Returns Printable(text) in single quotes, cut short with "..." if it is very long.
std::string Quoted(std::string_view text);
// Returns the names as Quoted does, with commas between them.
std::string QuotedList(const std::vector<std::string>& names);

// Reads "2GiB", "512MiB", "1.5 GB", "64k" or a plain count of bytes. KiB, MiB, GiB, TiB and their
// first letters alone count in 1024s; kB, MB, GB and TB in 1000s. Case is ignored.
absl::StatusOr<uint64_t> ParseBytes(std::string_view text);

// Returns a size such as "512 B", "1.5 MiB" or "2 GiB".
std::string FormatBytes(uint64_t bytes);

// Returns the fewest digits that read back as `value`: "0.05", "1e-06", "nan".
std::string FormatNumber(double value);

struct HostPort {
  std::string host;  // An IPv6 address keeps its brackets.
  int port = 0;
};

// Reads "HOST:PORT" or "[IPV6]:PORT", with a port from 0 to 65535.
absl::StatusOr<HostPort> ParseHostPort(std::string_view address);

}  // namespace rowbank
