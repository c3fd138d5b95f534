// The three files of a directory that TensorBoard's projector shows. The values are plain TSV.
#pragma once

#include <string>
#include <string_view>

namespace rowbank::formats {

inline constexpr char kProjectorValues[] = "tensors.tsv";
inline constexpr char kProjectorLabels[] = "metadata.tsv";
inline constexpr char kProjectorConfig[] = "projector_config.pbtxt";

std::string ProjectorConfig(std::string_view table);

// A label is for the eye. The projector would misplace all after one that is blank or has a tab or
// a line break, so such a key is written with escapes.
void AppendProjectorLabel(std::string_view key, std::string& text);

}  // namespace rowbank::formats
