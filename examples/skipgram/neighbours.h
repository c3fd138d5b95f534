// Shows which words have learned similar vectors.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "rowbank/table.h"

namespace rowbank::skipgram {

// Prints a line for each of `words`, with the words whose vectors in `table` have the highest
// cosine with its own.
absl::Status PrintNeighbours(const Table& table, const std::vector<std::string>& words);

// Returns some everyday words or, in a text that lacks those, words of middling frequency.
std::vector<std::string> SampleWords(const std::vector<std::string>& words);

}  // namespace rowbank::skipgram
