// Helpers for passing errors up.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace rowbank {

// `status` with "context: " before its message. OK stays OK, and payloads are kept.
absl::Status Prefixed(std::string_view context, const absl::Status& status);

}  // namespace rowbank

#define RB_RETURN_IF_ERROR(expression)                            \
  do {                                                            \
    if (absl::Status rb_status = (expression); !rb_status.ok()) { \
      return rb_status;                                           \
    }                                                             \
  } while (false)

#define RB_CONCAT_INNER(a, b) a##b
#define RB_CONCAT(a, b) RB_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define RB_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

// Assigns the value of a StatusOr to `target`, which may be a declaration, or returns its error.
#define RB_ASSIGN_OR_RETURN(target, ...) \
  RB_ASSIGN_OR_RETURN_INNER(RB_CONCAT(rb_result_, __LINE__), target, (__VA_ARGS__))
