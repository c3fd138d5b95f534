// What a person may have meant to type.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace rowbank::cli {

// "; did you mean 'users'?", with up to three of the names that are nearest to `typed`, or nothing
// if none is near. A name is near if a few slips of the hand give `typed`, or if one begins with
// the other.
std::string DidYouMean(std::string_view typed, std::span<const std::string> names);

}  // namespace rowbank::cli
