// The start of a text file, from which its layout is worked out.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/formats/numbers.h"
#include "client/formats/reader.h"
#include "client/io/lines.h"

namespace rowbank::formats {

struct SampleRecord {
  struct Cell {
    bool IsNumber() const { return spelling >= Spelling::kInteger; }

    std::string text;
    Spelling spelling = Spelling::kEmpty;
  };

  size_t width() const { return cells.size(); }
  // These count the cells from `first` on that have some spelling.
  size_t Count(Spelling spelling, size_t first = 0) const;
  size_t Numbers(size_t first = 0) const {
    return Count(Spelling::kInteger, first) + Count(Spelling::kDecimal, first);
  }

  int64_t line = 0;
  std::string text;
  std::vector<Cell> cells;  // At least one, without the empty ones at the end.
};

struct TextSample {
  char delimiter = ',';
  // Its header says that the keys are written as in client/formats/delimited.h.
  bool guarded = false;
  std::vector<SampleRecord> records;  // There is at least one.
};

absl::StatusOr<TextSample> TakeSample(const Lines& start, const ReadOptions& options);

}  // namespace rowbank::formats
