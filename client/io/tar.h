// Reads tar archives: ustar, and the extensions of GNU and POSIX for long names and large files.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "client/io/bytes.h"

namespace rowbank::formats {

inline constexpr size_t kTarBlockSize = 512;

// `start` is the first block of a file.
bool IsTar(std::string_view start);

using TarVisitor = absl::FunctionRef<absl::Status(const std::string&, std::shared_ptr<Source>)>;

// Calls `visit` with the name and the bytes of each member. It never goes back in `source`, unless
// `visit` goes back in a member.
absl::Status WalkTar(const std::shared_ptr<Source>& source, TarVisitor visit);

}  // namespace rowbank::formats
