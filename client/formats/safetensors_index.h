// The index of a model in several safetensors files, such as model.safetensors.index.json.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "client/formats/reader.h"

namespace rowbank::formats {

bool IsSafetensorsIndex(std::string_view start);

// Opens a file that lies beside the index, by its name.
using OpenShard = std::function<absl::StatusOr<std::shared_ptr<Source>>(const std::string&)>;

// With `options.tensor`, it needs only the shards that have that array and its keys.
absl::StatusOr<std::unique_ptr<RowReader>> OpenSafetensorsIndex(Source& index,
                                                                const OpenShard& open,
                                                                const ReadOptions& options);

}  // namespace rowbank::formats
