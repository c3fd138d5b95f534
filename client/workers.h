// The process's few threads that share the tables of a large call with its caller. Thread-safe.
#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace rowbank::client {

// Calls `work` for each of [0, count): on several threads, if together they touch enough `floats`.
void ShareItems(size_t count, size_t floats, absl::FunctionRef<void(size_t)> work);

}  // namespace rowbank::client
