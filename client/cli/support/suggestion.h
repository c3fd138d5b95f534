// What a person may have meant to type.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace rowbank::cli {

// Returns "; did you mean 'users'?", with up to three of the names that are nearest to `typed`, or
// an empty string if none is near. A name is near if its edit distance from `typed` is small, or if
// one is a prefix of the other.
std::string DidYouMean(std::string_view typed, std::span<const std::string> names);

}  // namespace rowbank::cli
