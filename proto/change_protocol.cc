#include "proto/change_protocol.h"

#include <string>

#include "core/text.h"

namespace rowbank::wire {

absl::Status CheckFollowable(const TableSpec& spec) {
  if (!spec.pattern) return absl::OkStatus();
  return absl::InvalidArgumentError("table " + Quoted(spec.name) +
                                    " is a sparse variable, which has no stream of changes");
}

absl::Status StaleCursorError(std::string_view table, std::string_view why) {
  return absl::OutOfRangeError("table " + Quoted(table) + ": the cursor " + std::string(why) +
                               ". Begin again with the whole table");
}

}  // namespace rowbank::wire
