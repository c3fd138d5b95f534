#include "core/pattern.h"

#include <optional>

#include "absl/strings/str_replace.h"
#include "core/text.h"

namespace rowbank {
namespace {

// Takes one character of each, which must not be empty, and returns whether they match.
bool TakeMatching(std::string_view& name, std::string_view& pattern) {
  const bool escaped = pattern.size() > 1 && pattern.front() == '\\';
  if (escaped) pattern.remove_prefix(1);
  const Character wanted = TakeCharacter(pattern);
  const Character found = TakeCharacter(name);
  return (wanted.code == '?' && !escaped) ||
         (wanted.code == found.code && wanted.valid == found.valid);
}

}  // namespace

bool MatchesPattern(std::string_view name, std::string_view pattern) {
  // After a mismatch, the last star takes one more character.
  std::optional<std::string_view> after_star;
  std::string_view not_taken;
  while (!name.empty()) {
    if (pattern.starts_with('*')) {
      pattern.remove_prefix(1);
      after_star = pattern;
      not_taken = name;
    } else if (pattern.empty() || !TakeMatching(name, pattern)) {
      if (!after_star) return false;
      TakeCharacter(not_taken);
      name = not_taken;
      pattern = *after_star;
    }
  }
  return pattern.find_first_not_of('*') == std::string_view::npos;
}

std::string EscapedForPattern(std::string_view name) {
  return absl::StrReplaceAll(std::string(name), {{"*", "\\*"}, {"?", "\\?"}, {"\\", "\\\\"}});
}

}  // namespace rowbank
