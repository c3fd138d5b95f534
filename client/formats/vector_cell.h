// A whole vector in one cell of text: "[0.5, 1.5]", "[0.5 1.5]", "0.5 1.5" and their like.
#pragma once

#include <string_view>
#include <vector>

#include "client/formats/numbers.h"

namespace rowbank::formats {

// Whether `text` begins as a list of numbers in brackets does.
bool OpensVector(std::string_view text);

// Cuts a cell into the texts of its values, and returns whether they stood in brackets. It knows
// lists, tuples and braces, and what NumPy and PyTorch print. It stops a little past the most
// values that a row can have.
bool SplitVector(std::string_view cell, std::vector<std::string_view>& items);

struct VectorSpelling {
  size_t length = 0;                    // It is 0 if the cell is no vector.
  Spelling spelling = Spelling::kText;  // That of its values. An empty list is missing.
  bool bare = false;                    // It has no brackets.
};

// A damaged vector in brackets is still one.
VectorSpelling SpellingOfVector(std::string_view cell);

// Whether text that is neither a number nor a vector looks like one, as "1.234,5" and "5%" do.
bool IsGarbled(std::string_view text);

}  // namespace rowbank::formats
