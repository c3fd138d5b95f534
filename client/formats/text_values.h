// Parses the values in each row of a text file.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "client/formats/text_layout.h"

namespace rowbank::formats {

// The first value that shows whether a point or a comma marks decimals decides for the whole file.
class TextValues {
 public:
  // `layout` must outlive it.
  TextValues(const TextLayout& layout, const ReadOptions& options)
      : layout_(layout), mark_(options.decimal) {}

  // Fills `values` from the current record, whose cells stand `shift` to the right of their
  // columns.
  absl::Status Parse(const Records& records, std::ptrdiff_t shift, std::span<float> values);
  // Refuses a file that has left the meaning of its commas open.
  absl::Status End() const;

 private:
  absl::Status ParseVector(std::string_view cell, int64_t line, std::span<float> values);
  absl::Status ParseWithAnyMark(std::string_view text, int64_t line, float& value);

  const TextLayout& layout_;
  std::optional<char> mark_;
  // The first value, such as "1,234", whose mark may mean something else, and its line.
  std::string unclear_;
  int64_t unclear_line_ = 0;
  std::vector<std::string_view> items_;
};

}  // namespace rowbank::formats
