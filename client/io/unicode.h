// Between UTF-8 and the other encodings of Unicode.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "client/io/bytes.h"

namespace rowbank::formats {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// False for a surrogate, or a number beyond Unicode.
[[nodiscard]] bool AppendUtf8(char32_t code, std::string& text);

// `text` is valid UTF-8.
std::u32string ToUtf32(std::string_view text);

// That of UTF-8 or of UTF-16.
bool HasByteOrderMark(std::string_view start);

// `source` as UTF-8 if it is UTF-16, and otherwise as it is.
absl::StatusOr<std::shared_ptr<Source>> WithoutUtf16(std::shared_ptr<Source> source);

}  // namespace rowbank::formats
