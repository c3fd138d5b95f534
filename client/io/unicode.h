// Converts between UTF-8 and other encodings.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "client/io/bytes.h"

namespace rowbank::formats {

inline constexpr std::string_view kUtf8ByteOrderMark = "\xef\xbb\xbf";

// Returns false, and appends nothing, for a surrogate or a number beyond Unicode.
[[nodiscard]] bool AppendUtf8(char32_t code, std::string& text);

// `text` must be valid UTF-8.
std::u32string ToUtf32(std::string_view text);

// Returns the encoding whose byte-order mark begins `start`, or an empty string.
std::string_view MarkedEncoding(std::string_view start);

// Returns `source` converted to UTF-8 from `encoding`, which is a name that iconv knows. Reading
// the result fails at the first byte that is not valid in that encoding.
absl::StatusOr<std::shared_ptr<Source>> ConvertToUtf8(std::shared_ptr<Source> source,
                                                      std::string encoding);

}  // namespace rowbank::formats
