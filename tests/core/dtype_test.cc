// The conversions against arithmetic in doubles, on every instruction set.
#include "core/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "core/row_codec.h"
#include "gmock/gmock.h"
#include "tests/support/simd.h"

namespace rowbank {
namespace {

using Floats = std::vector<float>;
using test::OnEveryTarget;

class Half : public testing::TestWithParam<Dtype> {
 protected:
  // The distance between the two neighbours of `x`.
  double GapAt(double x) const {
    return std::ldexp(1, std::max(x == 0 ? INT_MIN : std::ilogb(x), min_exponent_) - bits_);
  }

  float ValueOf(uint16_t code) const {
    const int exponent = (code & 0x7fff) >> bits_;
    const int fraction = code & ((1 << bits_) - 1);
    const double value = std::ldexp(fraction + (exponent > 0 ? 1 << bits_ : 0),
                                    std::max(exponent, 1) - 1 + min_exponent_ - bits_);
    return static_cast<float>(code >= 0x8000 ? -value : value);
  }

  // Each finite value of either sign, the tie above it, that tie's neighbours, and another between.
  Floats Awkward() const {
    std::mt19937 random(1);
    Floats values;
    for (uint16_t code = 0; code + 1 < infinity_; ++code) {
      const double low = ValueOf(code);
      const auto tie = static_cast<float>(low + GapAt(low) / 2);
      const auto any = static_cast<float>(low + GapAt(low) * std::ldexp(random(), -32));
      for (const float x :
           {ValueOf(code), tie, std::nextafter(tie, 0.0F), std::nextafter(tie, INFINITY), any}) {
        values.push_back(random() % 2 == 0 ? x : -x);
      }
    }
    values.insert(values.end(), {-0.0F, 1e-30F, -1e-45F, ValueOf(infinity_ - 1)});
    return values;
  }

  // Packs to an odd address, and unpacks. Empty if the values are refused.
  Floats Round(Floats values, std::optional<uint64_t> key = {}) const {
    std::vector<char> bytes(1 + 2 * values.size());
    if (!(key ? PackStochastic(dtype_, values.data(), values.size(), *key, &bytes[1])
              : PackNearest(dtype_, values.data(), values.size(), &bytes[1]))) {
      return {};
    }
    Unpack(dtype_, &bytes[1], values.size(), values.data());
    return values;
  }

  const Dtype dtype_ = GetParam();
  const int bits_ = dtype_ == Dtype::kFloat16 ? 10 : 7;
  const int min_exponent_ = dtype_ == Dtype::kFloat16 ? -14 : -126;
  const uint16_t infinity_ = 0x7fff >> bits_ << bits_;
};

uint32_t BitsOf(double x) { return std::bit_cast<uint32_t>(static_cast<float>(x)); }

// As docs/internals/hashes.md has it.
uint32_t RandomBits(uint64_t key, uint32_t column) {
  uint32_t x = static_cast<uint32_t>(key) + column * 0x9e3779b9;
  x = (x ^ (x >> 16)) * 0x85ebca6b + static_cast<uint32_t>(key >> 32);
  x = (x ^ (x >> 13)) * 0xc2b2ae35;
  return (x ^ (x >> 16)) * 0x85ebca6b >> 8;
}

TEST_P(Half, UnpacksEveryCode) {
  std::vector<uint16_t> codes(1 << 16);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i;
  const Floats values = OnEveryTarget([&] {
    Floats out(codes.size());
    Unpack(dtype_, reinterpret_cast<const char*>(codes.data()), codes.size(), out.data());
    std::ranges::replace_if(
        out, [](float x) { return std::isnan(x); }, NAN);
    return out;
  });
  for (const uint16_t code : codes) {
    const int beyond = (code & 0x7fff) - infinity_;
    if (beyond < 0) {
      ASSERT_EQ(BitsOf(values[code]), BitsOf(ValueOf(code))) << code;
    } else {
      ASSERT_TRUE(beyond == 0 ? std::isinf(values[code]) : std::isnan(values[code])) << code;
    }
  }
}

TEST_P(Half, RoundsToNearestAndTiesToEven) {
  const Floats values = Awkward();
  const Floats rounded = OnEveryTarget([&] { return Round(values); });
  ASSERT_EQ(rounded.size(), values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const double gap = GapAt(values[i]);
    ASSERT_EQ(BitsOf(rounded[i]), BitsOf(std::nearbyint(values[i] / gap) * gap)) << values[i];
  }
}

TEST_P(Half, RoundsStochasticallyAsTheFormatSays) {
  constexpr uint64_t kKey = 0x0123456789abcdef;
  const Floats all = Awkward();
  std::vector<size_t> sizes(test::kAwkwardDims.begin(), test::kAwkwardDims.end());
  sizes.push_back(all.size());
  for (const size_t size : sizes) {
    const Floats values(all.end() - static_cast<ptrdiff_t>(size), all.end());
    const Floats rounded = OnEveryTarget([&] { return Round(values, kKey); });
    ASSERT_EQ(rounded.size(), size);
    for (size_t i = 0; i < size; ++i) {
      const double gap = GapAt(values[i]);
      const double gaps = std::abs(values[i]) / gap;
      const bool up = RandomBits(kKey, i) < std::ldexp(gaps - std::floor(gaps), 24);
      const double expected = std::copysign((std::floor(gaps) + (up ? 1 : 0)) * gap, values[i]);
      ASSERT_EQ(BitsOf(rounded[i]), BitsOf(expected)) << values[i];
    }
  }
}

TEST_P(Half, RefusesWhatDoesNotFitInAnyColumn) {
  const float largest = ValueOf(infinity_ - 1);
  ASSERT_EQ(LargestOf(dtype_), largest);
  const auto tie = static_cast<float>(largest + GapAt(largest) / 2);
  for (size_t column = 0; column < 19; ++column) {
    const auto with = [&](float x, std::optional<uint64_t> key) {
      Floats values(19, 1);
      values[column] = x;
      EXPECT_EQ(FindUnfit(dtype_, values.data(), 19), std::abs(x) < tie ? 19 : column);
      return OnEveryTarget([&] { return Round(values, key); });
    };
    for (const float x : {tie, -tie, std::numeric_limits<float>::max(), INFINITY, NAN, -NAN}) {
      EXPECT_THAT(with(x, {}), testing::IsEmpty()) << x;
      EXPECT_THAT(with(x, 1), testing::IsEmpty()) << x;
    }
    EXPECT_EQ(with(std::nextafter(tie, 0.0F), {}).at(column), largest);
    EXPECT_THAT(with(std::nextafter(largest, INFINITY), 1), testing::IsEmpty());
    EXPECT_EQ(with(-largest, 1).at(column), -largest);
  }
}

TEST_P(Half, AnOddRowHasItsStateAlignedAndNoStrayBytes) {
  const TableSpec spec = {.name = "t", .dim = 3, .optimizer = Adam{}, .seed = 1, .dtype = dtype_};
  ASSERT_EQ(RowLayout(spec).stored_bytes(), 16 + 6 + 2 + 24 + 4);
  const Floats floats = {1, -2, 0.5, 0.1, 0.2, 0.3, 1e-30, 1e30, 0.6};
  std::vector<char> row(52, 'x');
  ASSERT_TRUE(RowCodec(spec).Encode(7, floats.data(), Rounding::kStochastic, nullptr, row.data()));
  EXPECT_EQ(std::string(&row[22], 2), std::string(2, '\0'));
  EXPECT_EQ(std::string(&row[24], 24), std::string(reinterpret_cast<const char*>(&floats[3]), 24));
  EXPECT_EQ(std::string(&row[48], 4), std::string("\1\0\0\0", 4));
  Floats decoded(9);
  RowCodec(spec).Decode(row.data(), decoded.data());
  EXPECT_EQ(decoded, floats);
}

TEST_P(Half, SmallStepsAddUpWhileTheCountsAreAtTheirEnds) {
  const TableSpec spec = {.name = "t", .dim = 64, .optimizer = Sgd{}, .seed = 1, .dtype = dtype_};
  const RowCodec codec(spec);
  Floats values(64, 1);
  std::vector<char> row(RowLayout(spec).stored_bytes(), '\xff');
  row[row.size() - 4] = '\x80';  // The count of writes wraps around after 128 more.
  for (int step = 0; step < 6400; ++step) {
    for (float& value : values) value += static_cast<float>(GapAt(1) / 128);
    const std::vector<char> before = row;
    ASSERT_TRUE(codec.Encode(7, values.data(), Rounding::kStochastic, before.data(), row.data()));
    codec.DecodeValues(row.data(), values.data());
  }
  // Each has risen by a binomial number of gaps, with mean 50 and deviation 7.
  for (const float value : values) EXPECT_NEAR((value - 1) / GapAt(1), 50, 35);
}

INSTANTIATE_TEST_SUITE_P(Dtype, Half, testing::Values(Dtype::kFloat16, Dtype::kBfloat16),
                         [](const auto& info) { return std::string(NameOf(info.param)); });

}  // namespace
}  // namespace rowbank
