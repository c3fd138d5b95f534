#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "client/cli/support/output.h"
#include "client/cli/support/suggestion.h"
#include "client/cli/support/workload.h"
#include "tests/support/status.h"

namespace rowbank::cli {
namespace {

using testing::Each;

class Recorder : public StepTarget {
 public:
  absl::Status Lookup(const Batch& batch, std::span<float> /*rows*/) override {
    looked_up.emplace_back(batch.ids.begin(), batch.ids.end());
    return absl::OkStatus();
  }
  absl::Status Push(const Batch& batch, std::span<const float> gradients) override {
    pushed.emplace_back(batch.ids.begin(), batch.ids.end());
    floats += gradients.size();
    return absl::OkStatus();
  }

  std::vector<std::vector<int64_t>> looked_up;
  std::vector<std::vector<int64_t>> pushed;
  int64_t floats = 0;
};

TEST(Workload, TheReferenceStepHasAsManyDistinctIdsAsZipfsLawPredicts) {
  constexpr int kRows = 4'000'000;
  double total = 0;
  for (int rank = 1; rank <= kRows; ++rank) total += std::pow(rank, -1.05);
  double expected = 0;
  for (int rank = 1; rank <= kRows; ++rank) {
    expected -= std::expm1(-106'496 * std::pow(rank, -1.05) / total);
  }
  ASSERT_OK_AND_ASSIGN(const Workload workload,
                       Workload::Draw({.dim = 1, .warmup = 0, .steps = 4}));
  EXPECT_NEAR(workload.MeanDistinct(), expected, 0.01 * expected);

  // Unshuffled, most ids would lie in the first thousandth of the table.
  const Batch batch = workload.batch(0);
  const std::set<int64_t> distinct(batch.ids.begin(), batch.ids.end());
  EXPECT_EQ(batch.distinct, distinct.size());
  EXPECT_NEAR(*std::next(distinct.begin(), batch.distinct / 2), 0.5 * kRows, 0.02 * kRows);
}

TEST(Workload, DrawsEveryRowAndNoOtherId) {
  for (const bool uniform : {false, true}) {
    for (const int64_t rows : {1, 2, 3, 64, 100}) {
      ASSERT_OK_AND_ASSIGN(const Workload workload,
                           Workload::Draw({rows, 1, 20'000, uniform, 0, 1}));
      const Batch batch = workload.batch(0);
      EXPECT_EQ(batch.distinct, rows);
      EXPECT_EQ(std::ranges::min(batch.ids), 0);
      EXPECT_EQ(std::ranges::max(batch.ids), rows - 1);
    }
  }
}

TEST(Workload, EachStepPushesWhatItLookedUpAndNoBatchIsUsedTwice) {
  ASSERT_OK_AND_ASSIGN(
      Workload workload,
      Workload::Draw({.rows = 1000, .dim = 3, .ids = 50, .warmup = 2, .steps = 5}));
  Recorder target;
  ASSERT_OK(workload.WarmUp(target));
  ASSERT_OK(workload.Measure(target, 5));
  EXPECT_EQ(target.pushed, target.looked_up);
  EXPECT_EQ(std::set(target.pushed.begin(), target.pushed.end()).size(), 7);
  EXPECT_EQ(target.floats, 7 * 50 * 3);
}

TEST(Workload, FillPushesToEachRowOnce) {
  ASSERT_OK_AND_ASSIGN(const Workload workload,
                       Workload::Draw({.rows = 150, .dim = kMaxDim, .ids = 1, .steps = 1}));
  Recorder target;
  ASSERT_OK(workload.Fill(target));
  EXPECT_GT(target.pushed.size(), 1);
  std::vector<int> pushes(150);
  for (const std::vector<int64_t>& ids : target.pushed) {
    for (const int64_t id : ids) ++pushes.at(id);
  }
  EXPECT_THAT(pushes, Each(1));
}

TEST(Workload, PercentilesAreOfWholeSteps) {
  std::vector<double> lookups(200);
  std::iota(lookups.rbegin(), lookups.rend(), 1);
  const StepTimes times = Summarize(lookups, std::vector<double>(200, 1000));
  EXPECT_EQ(times.mean, 1100.5);
  EXPECT_EQ(times.median, 1100);
  EXPECT_EQ(times.p99, 1198);
  EXPECT_EQ(times.lookup, 100.5);
  EXPECT_EQ(times.push, 1000);
  EXPECT_EQ(Summarize(std::vector{1.0}, std::vector{2.0}).p99, 3);
}

TEST(CliOutput, NumbersAreGroupedInThrees) {
  EXPECT_EQ(WithCommas(0), "0");
  EXPECT_EQ(WithCommas(-999), "-999");
  EXPECT_EQ(WithCommas(1000), "1,000");
  EXPECT_EQ(WithCommas(INT64_MIN), "-9,223,372,036,854,775,808");
}

TEST(CliOutput, CellsAreEscapedBeforeTheyAreLinedUp) {
  EXPECT_EQ(FormatColumns({{"\x1b", "1", "x"}, {"ab", "22", ""}}, "lrl"),
            "\\x1b   1  x\n"
            "ab    22\n");
}

TEST(Progress, ShowsAsMuchAsFitsTheTerminal) {
  const auto line = [](size_t columns) {
    return FormatProgress("Rows", 1000, 4000, absl::Seconds(30), columns);
  };
  EXPECT_EQ(line(50), "Rows [##------]  25%  1,000 of 4,000  1m30s left");
  EXPECT_EQ(line(49), "Rows  25%  1,000 of 4,000");
  for (size_t columns = 0; columns < 100; ++columns) EXPECT_LE(line(columns).size(), columns);
  EXPECT_EQ(FormatProgress("Rows", 1000, 0, absl::Seconds(30), 80), "Rows: 1,000");
}

TEST(Suggestion, NamesOnlyTheNearest) {
  const std::string names[] = {"users", "items-1", "items-2", "t"};
  EXPECT_EQ(DidYouMean("suers", names), "; did you mean 'users'?");
  EXPECT_EQ(DidYouMean("items", names), "; did you mean 'items-1' or 'items-2'?");
  EXPECT_EQ(DidYouMean("Items_2", names), "; did you mean 'items-2'?");
  EXPECT_EQ(DidYouMean("u", names), "");
  EXPECT_EQ(DidYouMean("", names), "");
}

}  // namespace
}  // namespace rowbank::cli
