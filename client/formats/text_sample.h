// The first records of a text file, and the columns that they show.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "client/formats/columns.h"
#include "client/formats/numbers.h"
#include "client/formats/records.h"

namespace rowbank::formats {

struct SampleCell {
  bool IsNumber() const { return spelling >= Spelling::kInteger; }

  std::string text;
  Spelling spelling = Spelling::kEmpty;  // A vector has that of its values.
  size_t length = 0;                     // That of a vector.
  bool bare = false;                     // A vector without brackets.
  bool quoted = false;
};

struct SampleRecord {
  size_t Count(Spelling is) const { return std::ranges::count(cells, is, &SampleCell::spelling); }
  size_t Numbers() const { return Count(Spelling::kInteger) + Count(Spelling::kDecimal); }

  int64_t line = 0;
  std::string text = {};
  size_t width = 0;        // The cells up to the last that is not empty.
  bool after_gap = false;  // An empty line stands above it.
  std::vector<SampleCell> cells = {};
};

using Sample = std::span<const SampleRecord>;

absl::StatusOr<std::vector<SampleRecord>> TakeSample(Records records, std::optional<char> decimal);

// Whether all numbers are as short as people type them.
bool HasShortNumbers(Sample rows);
// Fills in `columns`, which have only their names. Each row has a cell for each.
void DescribeCells(Sample rows, std::span<Column> columns);

}  // namespace rowbank::formats
