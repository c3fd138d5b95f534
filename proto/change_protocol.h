// What both ends of change_shards.proto must agree on, beyond the messages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "rowbank/spec.h"

namespace rowbank::wire {

inline constexpr char kReadChangePage[] = "/rowbank.v1.ChangeShards/ReadChangePage";

// About what a page holds at most.
inline constexpr size_t kChangePageBytes = size_t{512} << 10;

// The rows that fill a page, if they have no keys.
inline size_t RowsInChangePage(int dim) {
  return std::max<size_t>(1, kChangePageBytes / (32 + sizeof(float) * dim));
}

// InvalidArgument for a sparse variable.
absl::Status CheckFollowable(const TableSpec& spec);

// For a cursor that was once good. `why` follows "the cursor".
absl::Status StaleCursorError(std::string_view table, std::string_view why);

}  // namespace rowbank::wire
