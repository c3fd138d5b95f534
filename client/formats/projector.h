// The three files of a directory that TensorBoard's projector shows. The values are plain TSV.
#pragma once

#include <string>
#include <string_view>

namespace rowbank::formats {

inline constexpr char kProjectorValues[] = "tensors.tsv";
inline constexpr char kProjectorLabels[] = "metadata.tsv";
inline constexpr char kProjectorConfig[] = "projector_config.pbtxt";

std::string ProjectorConfig(std::string_view table);

// Appends a key as a label, which is only displayed. A label that is blank or has a tab or a line
// break would shift all later ones, so such a key is quoted or escaped.
void AppendProjectorLabel(std::string_view key, std::string& text);

}  // namespace rowbank::formats
