// The columns that a list of keys may have, as the projector's metadata and vocabularies do.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace rowbank::formats {

// Where the key is on each line of a list.
struct ListLayout {
  char delimiter = 0;  // Without one, the key is the whole line.
  size_t column = 0;
  bool header = false;
  bool quoted = false;  // Its header has quotes around each name.
};

// Returns the cells of a line. With a space for a delimiter, there are two.
std::vector<std::string> ListCells(std::string_view line, char delimiter, bool all_quoted = false);

// `lines` are the list's first. It has `one_too_many` if it has a line more than there are rows.
absl::StatusOr<ListLayout> FindListLayout(std::span<const std::string> lines, bool one_too_many,
                                          const std::string& key_column);

}  // namespace rowbank::formats
