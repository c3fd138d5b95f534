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

// `descr` is NumPy's name for a type, such as "<i8".
std::string NpyHeader(const std::string& descr, const std::vector<int64_t>& shape);
// The same for rows. NumPy has no bfloat16, so that is written as float32.
std::string NpyHeader(const WriteOptions& options, int64_t rows);
Dtype NpyDtype(Dtype dtype);

std::unique_ptr<RowWriter> MakeNpyWriter(Sink& sink, const WriteOptions& options);

}  // namespace rowbank::formats
