// What both ends of change_shards.proto must agree on, beyond the messages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "proto/rpcs.h"
#include "rowbank/spec.h"

namespace rowbank::wire {

// A page ends once it has about this many bytes.
inline constexpr size_t kChangePageBytes = size_t{512} << 10;

// The rows that fill a page, if they have no keys.
inline size_t RowsInChangePage(int dim) {
  return std::max<size_t>(1, kChangePageBytes / (32 + sizeof(float) * dim));
}

// Returns InvalidArgument for a sparse variable.
absl::Status CheckFollowable(const TableSpec& spec);

// The error for a cursor that is no longer valid. `why` follows "the cursor" in its message.
absl::Status StaleCursorError(std::string_view table, std::string_view why);

}  // namespace rowbank::wire
