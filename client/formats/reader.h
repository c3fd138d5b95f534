// Reading the rows, or the entries, of a file of any format.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/io/bytes.h"
#include "client/io/spill_file.h"
#include "rowbank/keys.h"
#include "rowbank/transfer.h"

namespace rowbank::formats {

// Says what identifies a row in a file.
enum class RowNames {
  kPositions,
  kIds,
  kStrings,
  kText,  // Strings that stand for ids if all of them are integers.
};

// Most of these fields are those of ImportOptions, which describes them.
struct ReadOptions {
  std::optional<FileFormat> format = {};
  std::optional<FileFormat> format_of_path = {};  // It counts only where the content is unclear.
  int dim = 0;
  bool string_keys = false;  // The new table is to have string keys.
  bool listed_keys = false;  // A second file has the keys.
  std::string tensor = {};
  std::string key_column = {};
  std::vector<std::string> values = {};
  std::optional<char> delimiter = {};
  std::optional<bool> header = {};
  std::optional<char> decimal = {};
  std::optional<bool> trim_keys = {};
  std::string encoding = {};
  std::vector<std::string> arrow_command = {};
  std::string directory = {};  // The file's own, unless it came through a pipe or from an archive.
  Scratch scratch = {};
};

// Some rows of a file. Their values may be NaN or infinite.
struct Rows {
  size_t size() const { return places.size(); }
  // Whether a reader should add no more.
  bool IsFull(size_t max_rows) const {
    return size() >= max_rows || keys.total_bytes() >= size_t{4} << 20;
  }
  void clear() {
    ids.clear();
    keys.clear();
    values.clear();
    places.clear();
  }

  std::vector<int64_t> ids;  // With kIds.
  Keys keys;                 // With kStrings and kText.
  std::vector<float> values;
  std::vector<int64_t> places;  // The number of each one's line or row, rising.
};

// Describes what a file holds.
struct Contents {
  FileFormat format = FileFormat::kNpy;
  int dim = 0;
  std::optional<int64_t> rows = {};  // Always set with kPositions.
  Dtype dtype = Dtype::kFloat32;     // The dtype that suits the file's values.
  RowNames names = RowNames::kPositions;
  const char* place = "row";  // The unit of Rows::places, for messages.
  // These tell a user how text is cut into cells, and where the keys and the values are.
  std::string syntax = {};
  std::string key_source = {};
  std::string value_source = {};
  // What was skipped or rounded. It grows as the file is read.
  std::vector<std::string> notes = {};
};

class RowReader {
 public:
  virtual ~RowReader() = default;

  const Contents& contents() const { return contents_; }
  // Fills `rows`, which is empty, with up to `max_rows`. It stays empty at the end of the file.
  virtual absl::Status Read(size_t max_rows, Rows& rows) = 0;

 protected:
  Contents contents_;
};

// One value of a sparse matrix.
struct Entry {
  bool operator<(const Entry& other) const {
    if (row != other.row) return row < other.row;
    return column != other.column ? column < other.column : line < other.line;
  }

  int64_t row = 0;
  int32_t column = 0;
  float value = 0;
  int64_t line = 0;  // Or whatever Contents::place names.
};

class EntryReader {
 public:
  virtual ~EntryReader() = default;

  // `rows` and `dim` are the matrix's shape.
  const Contents& contents() const { return contents_; }
  // Fills `entries`, which is empty, with finite ones that lie within that shape. It stays empty at
  // the end of the file.
  virtual absl::Status Read(std::vector<Entry>& entries) = 0;

 protected:
  Contents contents_;
};

// The reader of a dense file or of a sparse one. Exactly one of the two is set.
struct Reader {
  std::unique_ptr<RowReader> rows = {};
  std::unique_ptr<EntryReader> entries = {};
};

// Finds the format from the content. A source may be opened any number of times.
absl::StatusOr<Reader> OpenReader(std::shared_ptr<Source> source, const ReadOptions& options);

// Opens a directory of Parquet or Arrow files as one table.
absl::StatusOr<Reader> OpenDirectory(const std::string& path, const ReadOptions& options);

// Refuses a header whose shape is invalid, or too large for the source. Call it before allocating
// anything by those numbers. A value takes at least `value_bytes` in the file.
absl::Status CheckDeclaredShape(uint64_t rows, uint64_t dim, size_t value_bytes,
                                const Source& source);

// Refuses a shape that no sparse variable can have.
absl::Status CheckSparseShape(int64_t rows, int64_t columns);

// Returns a text such as "1 row" or "2 rows".
std::string Counted(uint64_t count, const std::string& noun);

}  // namespace rowbank::formats
