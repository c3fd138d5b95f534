// Spreads the copying of a large call over its caller and a few shared threads. Thread-safe.
#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace rowbank::client {

// Calls `work` for each of [0, count): on several threads, if together they touch enough `floats`.
void ShareItems(size_t count, size_t floats, absl::FunctionRef<void(size_t)> work);

// Cuts [0, count) into a range for each thread that `floats` are worth, and calls `work` with the
// bounds of each. When it is called from such work, there is only one range.
void ShareRanges(size_t count, size_t floats, absl::FunctionRef<void(size_t, size_t)> work);

}  // namespace rowbank::client
