// A whole vector in one cell of text: "[0.5, 1.5]", "[0.5 1.5]", "0.5 1.5" and their like.
#pragma once

#include <string_view>
#include <vector>

namespace rowbank::formats {

// Whether `text` begins as a list of numbers in brackets does.
bool OpensVector(std::string_view text);

// Cuts a cell into the texts of its values, and returns whether they stood in brackets. It knows
// lists, tuples and braces, and what NumPy and PyTorch print. It stops a little past the most
// values that a row can have.
bool SplitVector(std::string_view cell, std::vector<std::string_view>& items);

}  // namespace rowbank::formats
