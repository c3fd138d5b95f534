#include <fstream>
#include <random>

#include "examples/skipgram/dictionary.h"
#include "examples/skipgram/model.h"
#include "examples/skipgram/text_file.h"
#include "tests/support/status.h"
#include "tests/support/temp_dir.h"

namespace rowbank::skipgram {
namespace {

using testing::ElementsAre;

std::string Words(std::string_view text) {
  std::string words;
  ForEachWord(text, [&](const std::string& word) { words += word + " "; });
  return words;
}

TEST(SkipgramText, WordsAreLettersOfAnyScriptInLowerCase) {
  EXPECT_EQ(Words("'Tis the Dog’s 1st well-known 42 cats' ПРИВЕТ, “É𐐀” co\u00adop \x1b"),
            "tis the dog's 1st well known cats привет é𐐨 coop ");
}

TEST(SkipgramText, AFilePastTheLimitIsReadUpToIt) {
  const test::TempDir folder;
  const std::string path = folder / "text";
  std::ofstream(path) << "0123456789";
  const absl::StatusOr<TextFile> whole = ReadTextFile(path, 10);
  const absl::StatusOr<TextFile> part = ReadTextFile(path, 9);
  ASSERT_OK(whole);
  ASSERT_OK(part);
  EXPECT_FALSE(whole->cut_short);
  EXPECT_TRUE(part->cut_short);
  EXPECT_EQ(part->text, "012345678");
}

TEST(SkipgramText, TheLimitDoesNotSplitACharacter) {
  const test::TempDir folder;
  std::ofstream(folder / "text") << "ab日本";
  ASSERT_OK_AND_ASSIGN(const TextFile part, ReadTextFile(folder / "text", 7));
  EXPECT_EQ(part.text, "ab日");
}

TEST(SkipgramText, OnlyADictionaryMayHaveAStrayByte) {
  const test::TempDir folder;
  std::ofstream(folder / "text") << "the\nmarket\x92s";
  std::ofstream(folder / "dictionary") << "00-database\nmarket\x92s";
  EXPECT_ERROR(ReadTextFile(folder / "text"), kInvalidArgument, "line 2 is not UTF-8");
  ASSERT_OK_AND_ASSIGN(const TextFile dictionary, ReadTextFile(folder / "dictionary"));
  EXPECT_EQ(Words(dictionary.text), "database market s ");
}

TEST(SkipgramText, ADictionaryKeepsOnlyHeadwordsAndProse) {
  EXPECT_TRUE(IsDictionary("\n\n00-database-url\n"));
  EXPECT_FALSE(IsDictionary("\n\n"));
  EXPECT_EQ(Words(StripMarkup(R"(Ledger \Ledg"er\, n. [From an [older]
   tongue.] (Com.)
   1. A book of sums. See {Journal}. --Some Author.
      [1913 Webster]

   2. A flat stone. [never closed

Lee \Lee
   Shelter.)")),
            "ledger a book of sums journal ledger a flat stone lee shelter ");
}

TEST(SkipgramCorpus, IdsAreRanksAndRareWordsAreLeftOut) {
  const Corpus corpus = MakeCorpus("b a rare\na\n \nodd a\n\na b", 2);
  EXPECT_THAT(corpus.words, ElementsAre("a", "b"));
  EXPECT_THAT(corpus.counts, ElementsAre(4, 2));
  EXPECT_THAT(corpus.passages, ElementsAre(ElementsAre(1, 0, 0), ElementsAre(0, 1)));
}

TEST(SkipgramModel, GradientsMatchFiniteDifferences) {
  constexpr int kDim = 5;
  const Batch batch = {.words = {0, 1, 2},
                       .windows = {{0, 2}, {0, 3}, {1, 3}},
                       .contexts = std::vector<int64_t>(3 + kNegatives)};
  Rows words = {std::vector<float>(batch.words.size() * kDim)};
  Rows contexts = {std::vector<float>(batch.contexts.size() * kDim)};
  std::mt19937 random(1);
  for (Rows* rows : {&words, &contexts}) {
    for (float& value : rows->values) value = std::normal_distribution(0.0F, 0.5F)(random);
  }
  EXPECT_EQ(Backpropagate(batch, kDim, words, contexts).pairs, 4);

  for (Rows* rows : {&words, &contexts}) {
    for (size_t i = 0; i < rows->values.size(); ++i) {
      const auto loss_after_moving = [&](float by) {
        rows->values[i] += by;
        return Backpropagate(batch, kDim, words, contexts).sum;
      };
      const double above = loss_after_moving(0.01);
      const double below = loss_after_moving(-0.02);
      loss_after_moving(0.01);
      EXPECT_NEAR(rows->gradients[i], (above - below) / 0.02, 1e-3);
    }
  }
}

}  // namespace
}  // namespace rowbank::skipgram
