// safetensors: the length of a JSON header, the header, and the tensors that it lists.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "client/formats/array.h"
#include "client/formats/reader.h"
#include "client/formats/writer.h"

namespace rowbank::formats {

bool IsSafetensors(std::string_view start);

absl::StatusOr<std::vector<Array>> ListSafetensors(std::shared_ptr<Source> source,
                                                   const Scratch& scratch);
absl::StatusOr<std::unique_ptr<RowReader>> OpenSafetensors(std::shared_ptr<Source> source,
                                                           const ReadOptions& options);

// The format has no strings, so keys are written as their bytes and their offsets.
std::unique_ptr<RowWriter> MakeSafetensorsWriter(Sink& sink, const WriteOptions& options);

}  // namespace rowbank::formats
