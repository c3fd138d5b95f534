// Assertions on absl::Status and absl::StatusOr.
#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rowbank::test {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether `status` has this code and a message that contains each of `words`.
inline testing::AssertionResult HasError(const absl::Status& status, absl::StatusCode code,
                                         std::initializer_list<std::string> words) {
  if (status.code() != code) {
    return testing::AssertionFailure() << "expected " << code << ", got " << status;
  }
  for (const std::string& word : words) {
    if (std::string(status.message()).find(word) == std::string::npos) {
      return testing::AssertionFailure() << "\"" << word << "\" is not in " << status;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace rowbank::test

#define EXPECT_OK(...) EXPECT_EQ(::rowbank::test::StatusOf(__VA_ARGS__), absl::OkStatus())
#define ASSERT_OK(...) ASSERT_EQ(::rowbank::test::StatusOf(__VA_ARGS__), absl::OkStatus())

// EXPECT_ERROR(table.Lookup(ids, out), kOutOfRange, "users", "999")
#define EXPECT_ERROR(result, code, ...)                                                            \
  EXPECT_TRUE(::rowbank::test::HasError(::rowbank::test::StatusOf(result), absl::StatusCode::code, \
                                        {__VA_ARGS__}))

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define RB_ASSERT_OK_AND_ASSIGN_INNER(result, target, expression) \
  auto result = (expression);                                     \
  ASSERT_OK(result);                                              \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSERT_OK_AND_ASSIGN(target, ...) \
  RB_ASSERT_OK_AND_ASSIGN_INNER(RB_CONCAT(rb_result_, __LINE__), target, (__VA_ARGS__))
