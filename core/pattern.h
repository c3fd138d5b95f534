// The patterns by which users choose tables and snapshots.
#pragma once

#include <string>
#include <string_view>

namespace rowbank {

// In a pattern, * stands for any characters and ? for any one. A backslash makes the next character
// stand for itself, as all others do. So a bracket, which is common in names, is not special.
bool MatchesPattern(std::string_view name, std::string_view pattern);

// Returns the pattern that matches only `name`.
std::string EscapedForPattern(std::string_view name);

inline bool HasWildcard(std::string_view text) {
  return text.find_first_of("*?") != std::string_view::npos;
}

}  // namespace rowbank
