#include "client/formats/text_values.h"

#include <algorithm>

#include "client/formats/vector_cell.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// In "cat\t3,4" the comma may also stand between two values.
bool MayHavePairs(const TextLayout& layout) {
  return layout.columns.size() == 2 && layout.choice.key && layout.columns[1].length == 0 &&
         layout.delimiter != ';';
}

}  // namespace

absl::Status TextValues::Parse(const Records& records, std::ptrdiff_t shift,
                               std::span<float> values) {
  const std::vector<Cell>& cells = records.cells();
  float* value = values.data();
  for (const size_t column : layout_.choice.values) {
    const std::string_view text = cells[column + shift].text;
    const size_t length = layout_.columns[column].length;
    const bool plain = length == 0 && (mark_ || std::ranges::count(text, '.') == 0);
    if (plain && ParseValue(text, mark_.value_or('.'), *value)) {
      ++value;
      continue;
    }
    const absl::Status status = length == 0 ? ParseWithAnyMark(text, records.line(), *value)
                                            : ParseVector(text, records.line(), {value, length});
    value += std::max<size_t>(length, 1);
    if (status.ok()) continue;
    const bool may_be_key =
        column == 0 && cells.size() > 1 && SpellingOf(text) < Spelling::kInteger && !text.empty();
    return Fault("line %d, column %d: %s%s", records.line(), column + shift + 1, status.message(),
                 may_be_key ? ". If that column has the keys, give --key-column=1" : "");
  }
  return absl::OkStatus();
}

absl::Status TextValues::ParseVector(std::string_view cell, int64_t line, std::span<float> values) {
  SplitVector(cell, items_);
  if (items_.empty()) return Fault("the vector is missing");
  for (size_t i = 0; i < std::min(items_.size(), values.size()); ++i) {
    if (mark_ && ParseValue(items_[i], *mark_, values[i])) continue;
    if (items_[i] == "...") {
      return Fault("the vector was printed with '...' in place of values: save it with tolist()");
    }
    RB_RETURN_IF_ERROR(ParseWithAnyMark(items_[i], line, values[i]));
  }
  if (items_.size() == values.size()) return absl::OkStatus();
  return Fault("the vector has %s, but that of the first row has %d",
               Counted(items_.size(), "value"), values.size());
}

absl::Status TextValues::ParseWithAnyMark(std::string_view text, int64_t line, float& value) {
  const auto is_mark = [](char c) { return c == '.' || c == ','; };
  const size_t at = std::ranges::find_if(text, is_mark) - text.begin();
  const char own = at < text.size() ? text[at] : '.';
  if (!ParseValue(text, own, value)) return ValueError(text, own);
  if (at == text.size()) return absl::OkStatus();
  const bool pair = own == ',' && MayHavePairs(layout_) && ParsePlainId(text.substr(at + 1));
  const bool unclear = pair || MayGroupThousands(text, own);
  // A spreadsheet with decimal commas leaves the points in what it took for text, so between
  // semicolons there may be both.
  if (mark_)
    return layout_.delimiter == ';' && !unclear ? absl::OkStatus() : ValueError(text, *mark_);
  if (!unclear_.empty() && unclear_.find(own) == std::string::npos) {
    return Fault("%s has another decimal mark than %s on line %d", Quoted(text), Quoted(unclear_),
                 unclear_line_);
  }
  if (!unclear) {
    mark_ = own;
  } else if (unclear_.empty()) {
    unclear_ = text;
    unclear_line_ = line;
  }
  return absl::OkStatus();
}

absl::Status TextValues::End() const {
  if (mark_ || layout_.delimiter == ';' || unclear_.find(',') == std::string::npos) {
    return absl::OkStatus();
  }
  return Fault(
      "line %d: the comma in %s may mark decimals or %s: if decimals, give --decimal=,%s",
      unclear_line_, Quoted(unclear_),
      MayGroupThousands(unclear_, ',') ? "thousands" : "the next value",
      MayHavePairs(layout_) ? " and if it stands between two values, give --decimal=." : "");
}

}  // namespace rowbank::formats
