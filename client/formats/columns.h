// Tells the keys from the values among the columns of a text, JSON Lines, Parquet or Arrow file.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/reader.h"

namespace rowbank::formats {

// A column, as its name and its first rows show it.
struct Column {
  enum class Kind { kEmpty, kOther, kText, kIntegers, kDecimals };

  std::optional<std::string> name = {};  // Unset in a file without a header.
  Kind kind = Kind::kEmpty;
  size_t length = 0;         // If each cell is a vector, the number of its values.
  bool counts_rows = false;  // It has 0, 1, 2 and so on, or 1, 2, 3.
  bool whole = false;        // Its decimals are whole numbers, as ids that went through floats are.
  bool distinct = false;     // It has several cells, and none repeats.
  bool by_chance = false;    // Its numbers are too few and small for their being whole to count.
  bool garbled = false;      // It looks like values, in a form that cannot be read.
  std::string first = {};    // The text of the first row's cell.
};

// Says which columns make the table. They count from 0.
struct ColumnChoice {
  std::optional<size_t> key = {};
  std::vector<size_t> values = {};
};

// Returns the ways to make a table of these columns that the options leave, which is at least one.
absl::StatusOr<std::vector<ColumnChoice>> FindChoices(std::span<const Column> columns,
                                                      const ReadOptions& options);

bool IsKeyName(std::string_view name);
// Returns "v" for "v12", and nothing for a name that ends with no number.
std::optional<std::string_view> StemOf(const Column& column);

}  // namespace rowbank::formats
