#include "server/config/machine_limits.h"

#include "tests/support/status.h"

namespace rowbank::server {
namespace {

TEST(MachineLimits, TheDefaultsFitTheContainer) {
  constexpr uint64_t kOneGiB = uint64_t{1} << 30;
  EXPECT_EQ(ChooseMemory(std::nullopt, {}).value_or(0), 2 * kOneGiB);
  EXPECT_EQ(ChooseMemory(std::nullopt, {8 * kOneGiB}).value_or(0), 2 * kOneGiB);
  EXPECT_EQ(ChooseMemory(std::nullopt, {kOneGiB}).value_or(0), 768 << 20);
  EXPECT_EQ(ChooseMemory(kOneGiB, {kOneGiB}).value_or(0), kOneGiB);
  EXPECT_ERROR(ChooseMemory(std::nullopt, {100 << 20}), kInvalidArgument, "128 MiB", "100 MiB");
  EXPECT_EQ(DefaultLogSize(768 << 20, /*sync=*/false, {kOneGiB}), 64 << 20);
  EXPECT_EQ(DefaultLogSize(768 << 20, /*sync=*/true, {kOneGiB}), 1152 << 20);
}

}  // namespace
}  // namespace rowbank::server
