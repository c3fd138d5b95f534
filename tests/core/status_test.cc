#include "tests/support/status.h"

#include "absl/strings/cord.h"

namespace rowbank {
namespace {

TEST(Prefixed, AddsContextAndKeepsTheCodeAndPayloads) {
  absl::Status status = absl::NotFoundError("gone");
  status.SetPayload("note", absl::Cord("kept"));
  const absl::Status prefixed = Prefixed("shard 3", status);
  EXPECT_ERROR(prefixed, kNotFound, "shard 3: gone");
  EXPECT_EQ(prefixed.GetPayload("note"), absl::Cord("kept"));
  EXPECT_OK(Prefixed("shard 3", absl::OkStatus()));
}

}  // namespace
}  // namespace rowbank
