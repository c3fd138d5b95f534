#include "core/namespaces.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "core/text.h"

namespace rowbank {

bool IsPlainName(std::string_view name) {
  constexpr size_t kLongest = 63;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  return !name.empty() && name.size() <= kLongest && absl::ascii_isalnum(name.front()) &&
         std::ranges::all_of(name, is_plain);
}

absl::StatusOr<std::string> ParseNamespace(std::string_view name) {
  if (IsPlainName(name)) return std::string(name == kDefaultNamespace ? "" : name);
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s cannot be a namespace, whose name must be %s", Quoted(name), kPlainNameRule));
}

}  // namespace rowbank
