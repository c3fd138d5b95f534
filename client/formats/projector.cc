#include "client/formats/projector.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "client/io/unicode.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// To JavaScript's trim().
bool IsSpace(char32_t c) {
  return (c >= 0x2000 && c <= 0x200a) ||
         std::u32string_view(U" \u00a0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff").find(c) !=
             std::u32string_view::npos;
}

}  // namespace

std::string ProjectorConfig(std::string_view table) {
  return absl::StrFormat(
      "embeddings {\n  tensor_name: \"%s\"\n  tensor_path: \"%s\"\n  metadata_path: \"%s\"\n}\n",
      absl::CEscape(std::string(table)), kProjectorValues, kProjectorLabels);
}

void AppendProjectorLabel(std::string_view key, std::string& text) {
  const std::string label = Printable(key);
  text += std::ranges::all_of(ToUtf32(label), IsSpace) ? "'" + label + "'" : label;
  text += '\n';
}

}  // namespace rowbank::formats
