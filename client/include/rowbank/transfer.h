// Moving a table in from a file, and out to one. docs/guides/import-export.md is the manual.
//
//   absl::StatusOr<Table> words = ImportTable(*bank, {.name = "words"}, "en.vec");
//   absl::StatusOr<ExportResult> written = ExportTable(*words, "words.npz");
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/call.h"
#include "rowbank/snapshot.h"
#include "rowbank/spec.h"
#include "rowbank/table.h"

namespace rowbank {

class Bank;

enum class FileFormat {
  kNpy,
  kNpz,
  kSafetensors,
  kWord2vec,  // As text, which is also fastText's .vec.
  kWord2vecBinary,
  kGlove,
  kCsv,
  kTsv,
  kMatrixMarket,
  kProjector,  // A directory for TensorBoard. For export only.
  kJsonLines,
  kParquet,
  kArrow,  // The IPC file format, which is also Feather's, or for import the stream format.
};

// Returns "npy", "word2vec-binary" and so on.
std::string_view NameOf(FileFormat format);
// Returns the format of that name, or an error that lists the names.
absl::StatusOr<FileFormat> FileFormatNamed(std::string_view name);

// What to do about a key, or an entry of a sparse matrix, that a file has more than once.
enum class OnRepeat {
  kRefuse,
  kFirst,
  kLast,
  kSum,  // For a sparse matrix only.
};

// Parses "refuse", "first", "last" or "sum".
absl::StatusOr<OnRepeat> OnRepeatNamed(std::string_view name);

// Parses "comma", "semicolon", "tab", "bar", "space", "colon", or one character.
absl::StatusOr<char> DelimiterNamed(std::string_view name);

// Parquet and Arrow files go through pyarrow, in a process that this command starts. It is
// {"python3", "-m", "rowbank.arrow_worker"}, for a Python that has the package rowbank[arrow].
using ArrowCommand = std::vector<std::string>;

// Whatever is left unset is found from the file.
struct ImportOptions {
  // Takes the place of a table of that name, which stays until the new one is whole.
  bool replace = false;
  std::optional<FileFormat> format = {};
  std::optional<Dtype> dtype = {};
  std::optional<KeyType> keys = {};
  // Which array of an .npz or safetensors file, or which member of another zip file.
  std::string tensor = {};
  // The path of a list of keys, one a line, for a file whose rows have none.
  std::string keys_file = {};
  // Where the keys are: a column's name or its number from 1, the name of an array, or "none".
  std::string key_column = {};
  // The columns that have the values: names or numbers, ranges as "e0-e63", and patterns as "e*".
  std::vector<std::string> values = {};
  // What stands between the cells of a line. A space stands for any run of blanks.
  std::optional<char> delimiter = {};
  // Whether the first line names the columns.
  std::optional<bool> header = {};
  // The decimal mark, which is '.' or ','.
  std::optional<char> decimal = {};
  // Whether blanks around a key that has no quotes are padding, rather than part of it.
  std::optional<bool> trim_keys = {};
  // The encoding of a text file and of `keys_file`, as iconv names it, such as "UTF-16LE". A
  // byte-order mark takes precedence. Without either, keys keep their bytes.
  std::string encoding = {};
  OnRepeat on_repeat = OnRepeat::kRefuse;
  ArrowCommand arrow_command = {};
  // The total is an estimate if the file does not state it.
  ProgressCallback progress = {};
  // If not null, receives the format that was read.
  FileFormat* format_found = nullptr;
  // Called, once the table exists, with a note on each thing that was skipped or rounded.
  std::function<void(const std::string&)> note = {};
};

// Creates a table from a file on this machine, all or nothing. The file gives the dim and, if its
// rows have no keys, their number; a `spec.dim` other than 0 must agree with it. The dtype and the
// type of the keys are not taken from `spec`. The path "-" stands for standard input.
//
// A fault in the file is InvalidArgument, and names its line or row.
absl::StatusOr<Table> ImportTable(const Bank& bank, const TableSpec& spec, const std::string& path,
                                  const ImportOptions& options = {}, const CallOptions& call = {});

// What an import would make of a file.
struct ImportPreview {
  FileFormat format = FileFormat::kNpy;
  TableSpec spec = {};
  int64_t rows = 0;  // For a sparse variable, the number of entries.
  // For people: how text is cut into cells, and where the keys and the values are. Each may be
  // empty.
  std::string syntax = {};
  std::string key_source = {};
  std::string value_source = {};
  // The file's first few rows, unless it is sparse. Integer ids are in `first_ids`.
  std::vector<int64_t> first_ids = {};
  std::vector<std::string> first_keys = {};
  std::vector<float> first_values = {};
  std::vector<std::string> notes = {};
};

// Reads and checks the whole file as ImportTable does, but needs no server, and changes nothing.
absl::StatusOr<ImportPreview> PreviewImport(const TableSpec& spec, const std::string& path,
                                            const ImportOptions& options = {},
                                            const CallOptions& call = {});

// How a Parquet or Arrow file holds the values.
enum class VectorColumns {
  kFixedList,
  kList,
  kColumns,  // A column for each value.
};

// Parses "fixed-list", "list" or "columns".
absl::StatusOr<VectorColumns> VectorColumnsNamed(std::string_view name);

struct ExportOptions {
  // If unset, the path's ending decides. A path that ends in .gz is always compressed.
  std::optional<FileFormat> format = {};
  // The name of the values. By default it is "weight" in an .npz or safetensors file, and
  // "embedding" in Parquet, Arrow and JSON Lines.
  std::string tensor = {};
  // The path of a second file, for the keys, one a line.
  std::string keys_file = {};
  // Leaves out the rows of a bounded table that were never written.
  bool only_stored = false;
  // Writes the keys of a CSV or TSV file as they are, even those that a spreadsheet would take for
  // formulas or numbers.
  bool raw_keys = false;
  // These are for Parquet and Arrow. With `part_rows`, the path is a directory of files that have
  // at most so many rows each.
  std::optional<VectorColumns> vectors = {};
  int64_t part_rows = 0;
  ArrowCommand arrow_command = {};
  ProgressCallback progress = {};
};

struct ExportResult {
  FileFormat format = FileFormat::kNpy;
  int64_t rows = 0;    // For a sparse variable, the number of entries.
  uint64_t bytes = 0;  // In all files.
};

// Writes a table's keys and values to a file on this machine, in the order of the ids. The file
// appears, or replaces another, only once it is whole. The path "-" stands for standard output.
//
// It flushes the connection, and reads a temporary snapshot, so the file has the table as it was at
// one moment while others go on writing.
absl::StatusOr<ExportResult> ExportTable(const Table& table, const std::string& path,
                                         const ExportOptions& options = {},
                                         const CallOptions& call = {});

}  // namespace rowbank
