// Writes CSV and TSV. text_reader.h reads them.
//
// A key that a spreadsheet would take for a formula, a number or a date is *guarded*: an apostrophe
// goes before it. Other files have keys that begin with one, so the header says that this is done.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "client/formats/writer.h"
#include "client/io/lines.h"

namespace rowbank::formats {

// Returns the delimiter, if this line is the header of a file with guarded keys.
std::optional<char> GuardedDelimiter(std::string_view first_line);
std::string_view WithoutGuard(std::string_view key);

// A header alone is more often what a failed job has left than an empty table, so the export of one
// ends with a blank line. Returns the dim if the lines are such an export, and otherwise 0.
absl::StatusOr<int> DimOfEmptyExport(Lines lines);

// Rows without ids or keys get no header either.
std::unique_ptr<RowWriter> MakeDelimitedWriter(char delimiter, Sink& sink,
                                               const WriteOptions& options);

}  // namespace rowbank::formats
