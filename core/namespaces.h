// The names of namespaces. Users call the default one "default". Servers store it, and compare it,
// as the empty string, which is what all data from before namespaces has.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace rowbank {

inline constexpr char kDefaultNamespace[] = "default";

// What a name must be, in words that follow "must be" in a message.
inline constexpr char kPlainNameRule[] =
    "1 to 63 ASCII letters, digits, dots, dashes and underscores, beginning with a letter or digit";
bool IsPlainName(std::string_view name);

// Returns the stored form of a name that a user has given, or InvalidArgument.
absl::StatusOr<std::string> ParseNamespace(std::string_view name);

// Returns the name that users know a stored namespace by.
inline std::string NamespaceName(const std::string& stored) {
  return stored.empty() ? kDefaultNamespace : stored;
}

}  // namespace rowbank
