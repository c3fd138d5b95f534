#include "tests/support/simd.h"

#include <cmath>
#include <cstring>
#include <random>

#include "core/simd_targets.h"
#include "hwy/targets.h"

namespace rowbank::test {

std::vector<float> OnEveryTarget(const std::function<std::vector<float>()>& compute) {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  std::vector<float> first;
  for (const int64_t target : targets) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    const std::vector<float> result = compute();
    if (target == targets[0]) first = result;
    const size_t bytes = std::span(result).size_bytes();
    EXPECT_TRUE(result.size() == first.size() &&
                (bytes == 0 || std::memcmp(result.data(), first.data(), bytes) == 0))
        << "the bits differ from those of " << hwy::TargetName(targets[0]);
  }
  hwy::SetSupportedTargetsForTest(0);
  return first;
}

std::vector<float> RandomFloats(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() >> 40) * 0x1p-23F - 1;
  return values;
}

testing::AssertionResult AllNear(std::span<const float> actual, const std::vector<double>& expected,
                                 double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!(std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i])))) {
      return testing::AssertionFailure()
             << "value " << i << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace rowbank::test
