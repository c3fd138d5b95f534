// Which words have learned to be alike.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "rowbank/table.h"

namespace rowbank::skipgram {

// Prints a line for each of `ids`: its word, and the words whose vectors in `table` have the
// highest cosine with its own.
absl::Status PrintNeighbours(const Table& table, const std::vector<std::string>& words,
                             const std::vector<int64_t>& ids);

// The ids of some everyday words or, in a text that lacks those, of words of middling frequency.
std::vector<int64_t> SampleIds(const std::vector<std::string>& words);

}  // namespace rowbank::skipgram
