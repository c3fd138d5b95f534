// NumPy's .npy: one array, after a header that is a Python literal.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/array.h"
#include "client/formats/reader.h"
#include "client/formats/writer.h"

namespace rowbank::formats {

bool IsNpy(std::string_view start);

absl::StatusOr<Array> ReadNpyHeader(std::shared_ptr<Source> source);
absl::StatusOr<std::unique_ptr<RowReader>> OpenNpy(std::shared_ptr<Source> source,
                                                   const ReadOptions& options);

// Returns the header of an array. `descr` is NumPy's name for its type, such as "<i8".
std::string NpyHeader(const std::string& descr, const std::vector<int64_t>& shape);

// These write the matrix of a table's values. NumPy has no bfloat16, so that becomes float32.
std::string NpyHeader(const WriteOptions& options, int64_t rows);
absl::Status WriteNpyRows(const WriteOptions& options, const RowBatch& rows, Sink& sink);

}  // namespace rowbank::formats
