// Keys that are stored apart from their rows: in an array of their own, or in a text file, one a
// line.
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
  // Names the keys for a message, as in "the array 'ids'".
  virtual std::string Describe() const = 0;
  // The unit of Rows::places, for messages.
  virtual const char* place() const { return "row"; }
  // Adds the next key or id, and its place, to `rows`. It may be called size() times.
  virtual absl::Status Next(Rows& rows) = 0;
};

// A line is a key as it stands, blanks and all. Empty lines are skipped. A list may also have
// columns and a header, as the projector's metadata has: then it has a line more than `rows`.
absl::StatusOr<std::unique_ptr<KeyReader>> OpenKeyList(std::shared_ptr<Source> source, int64_t rows,
                                                       const ReadOptions& options);

// Pairs rows that have no keys with the same number of keys.
absl::StatusOr<std::unique_ptr<RowReader>> WithKeys(std::unique_ptr<RowReader> rows,
                                                    std::unique_ptr<KeyReader> keys);

// Returns the key of row `i` or, if it has none, its id.
std::string KeyText(const RowBatch& rows, size_t i);

// Refuses a key for a format whose strings are UTF-8.
absl::Status CheckUtf8Key(std::string_view key, FileFormat format);

// Appends a line of a key list, unless the key would not be read back as it is.
absl::Status AppendKeyLine(std::string_view key, std::string& text);

}  // namespace rowbank::formats
