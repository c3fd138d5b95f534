// Parses one line of JSON Lines.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/formats/numbers.h"

namespace rowbank::formats {

struct JsonField {
  enum class Type { kNull, kString, kNumber, kVector, kOther };

  std::string name;
  Type type = Type::kNull;
  std::string text = {};           // That of a string or a number.
  std::vector<float> values = {};  // Those of a number or a vector. A null in a vector is NaN.
  bool integers = true;            // Whether all values are written as integers.
};

// Replaces `fields` with those of the object that is all of `line`. A number is rounded once, from
// its text to float32.
absl::Status ParseJsonRecord(std::string_view line, std::vector<JsonField>& fields);

}  // namespace rowbank::formats
