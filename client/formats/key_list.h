// Keys that lie apart from their rows: in an array of their own, or in a text file, one a line.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "client/formats/reader.h"
#include "rowbank/call.h"

namespace rowbank::formats {

class KeyReader {
 public:
  virtual ~KeyReader() = default;

  virtual RowNames names() const = 0;
  virtual int64_t size() const = 0;
  // Such as "the array 'ids'".
  virtual std::string Describe() const = 0;
  // What Rows::places count.
  virtual const char* place() const { return "row"; }
  // Adds the next key or id, of size() in all, and its place.
  virtual absl::Status Next(Rows& rows) = 0;
  // About the keys so far, if there is anything to say.
  virtual std::string note() const { return ""; }
};

// A line is a key as it stands, blanks and all. Empty lines are skipped.
absl::StatusOr<std::unique_ptr<KeyReader>> OpenKeyList(std::shared_ptr<Source> source);

// Gives the rows, which must have none, as many keys.
absl::StatusOr<std::unique_ptr<RowReader>> WithKeys(std::unique_ptr<RowReader> rows,
                                                    std::unique_ptr<KeyReader> keys);

// The key of row `i` or, if it has none, its id.
std::string KeyText(const RowBatch& rows, size_t i);

// Refuses a key that would not be read back as it is.
absl::Status AppendKeyLine(std::string_view key, std::string& text);

}  // namespace rowbank::formats
