#include "core/pattern.h"

#include <fnmatch.h>

#include <random>
#include <string>

#include "gtest/gtest.h"

namespace rowbank {
namespace {

TEST(Pattern, MatchesAsAShellDoes) {
  std::mt19937 random(1);
  const auto draw = [&](const std::string& letters) {
    std::string text(random() % 7, ' ');
    for (char& c : text) c = letters[random() % letters.size()];
    return text;
  };
  for (int i = 0; i < 20'000; ++i) {
    const std::string name = draw("ab/*");
    const std::string pattern = draw("ab/**?\\") + "*";
    ASSERT_EQ(MatchesPattern(name, pattern), fnmatch(pattern.c_str(), name.c_str(), 0) == 0)
        << name << " " << pattern;
    const std::string plain = draw("ab*?");
    ASSERT_EQ(MatchesPattern(name, plain), fnmatch(plain.c_str(), name.c_str(), 0) == 0)
        << name << " " << plain;
    const std::string odd = draw("a*?\\");
    ASSERT_TRUE(MatchesPattern(odd, EscapedForPattern(odd))) << odd;
    ASSERT_EQ(MatchesPattern(name, EscapedForPattern(odd)), name == odd) << odd;
  }
}

TEST(Pattern, TakesCharactersWholeAndBracketsAsTheyAre) {
  EXPECT_TRUE(MatchesPattern("größe", "gr??e"));
  EXPECT_TRUE(MatchesPattern("layers[0].weight", "layers[0]*"));
  EXPECT_FALSE(MatchesPattern("layers0.weight", "layers[0]*"));
}

}  // namespace
}  // namespace rowbank
