// Tables as a C++ program sees them, on real servers.
#include "tests/support/tables.h"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <map>
#include <numeric>
#include <vector>

#include "core/initializer.h"
#include "tests/support/cluster.h"
#include "tests/support/status.h"

namespace rowbank::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pair;

class Tables : public testing::Test {
 protected:
  Cluster cluster_{2, {"--shards", "5"}};
  Bank bank_ = cluster_.Connect(1);
};

TEST_F(Tables, SumDuplicateIdsBeforeTheOptimizerSeesThem) {
  TableSpec spec = CountingSpec("t");
  spec.optimizer = Adagrad{.lr = 1};
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(spec));
  ASSERT_OK(table.Push({Ids{3, 3}, Floats{1, 1}}));
  EXPECT_THAT(Read(table, {3}), ElementsAre(FloatNear(-1, 1e-6)));
  // The accumulator is now 4, so a gradient of 1.5 moves the row by 1.5 / sqrt(4 + 2.25).
  ASSERT_OK(table.Push({Ids{3}, Floats{1.5}}));
  EXPECT_THAT(Read(table, {3}), ElementsAre(FloatNear(-1.6, 1e-6)));
}

TEST_F(Tables, GiveEveryInt64ARowOfItsOwn) {
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(CountingSpec("t")));
  const Ids ids = {INT64_MIN, -1, 0, 1 << 24, (1 << 24) + 1, INT64_MAX};
  ASSERT_OK(table.Assign({ids, Floats{1, 2, 3, 4, 5, 6}}));
  EXPECT_THAT(Read(table, ids), ElementsAre(1, 2, 3, 4, 5, 6));
  const Rows stored = ScanAll(table);
  ASSERT_EQ(stored.size(), 6);
  EXPECT_THAT(*stored.begin(), Pair(INT64_MIN, ElementsAre(1)));
  EXPECT_THAT(*stored.rbegin(), Pair(INT64_MAX, ElementsAre(6)));
}

TEST_F(Tables, ReadUnwrittenRowsFromTheInitializerAndStoreNothing) {
  const TableSpec spec = {.name = "t", .dim = 3, .rows = 1'000'000'000, .seed = 7};
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(spec));
  Floats expected(6);
  InitializeRow(spec.init, 7, 999'999'999, 3, expected.data());
  InitializeRow(spec.init, 7, 5, 3, expected.data() + 3);
  EXPECT_EQ(Read(table, {999'999'999, 5}), expected);
  EXPECT_EQ(table.Describe()->rows_stored, 0);
  EXPECT_TRUE(ScanAll(table).empty());
}

TEST_F(Tables, NeverTrainOrStoreThePaddingRow) {
  TableSpec spec = CountingSpec("t");
  spec.init = Constant{5};
  spec.padding_id = 0;
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(spec));
  ASSERT_OK(table.Push({Ids{0, 2}, Floats{1, 1}}));
  ASSERT_OK(table.Assign({Ids{0}, Floats{9}}));
  ASSERT_OK(table.Push({Ids{0, 0}, Floats{1, 1}}));
  ASSERT_OK(table.Push({}));
  EXPECT_THAT(Read(table, {0, 2}), ElementsAre(0, 4));
  EXPECT_EQ(table.Describe()->rows_stored, 1);
  EXPECT_EQ(table.Describe()->step, 3);
}

TEST_F(Tables, AssignScatterAndDeleteRows) {
  TableSpec spec = CountingSpec("t");
  spec.init = Constant{10};
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(spec));
  ASSERT_OK(table.Assign({Ids{1, 1, 2}, Floats{1, 2, 3}}));
  ASSERT_OK(table.ScatterAdd({Ids{1, 1, 3}, Floats{1, 2, 3}}));
  ASSERT_OK(table.ScatterSub({Ids{2, 4}, Floats{1, 4}}));
  EXPECT_THAT(Read(table, {1, 2, 3, 4}), ElementsAre(5, 2, 13, 6));
  ASSERT_OK(table.Delete(Ids{1, 1, 99}));
  EXPECT_THAT(Read(table, {1, 2}), ElementsAre(10, 2));
  EXPECT_EQ(table.Describe()->rows_stored, 3);
  EXPECT_EQ(table.Describe()->step, 0);
}

TEST_F(Tables, KeepOptimizerStateThroughAnAssignAndForgetItAtADelete) {
  TableSpec spec = CountingSpec("t");
  spec.optimizer = Sgd{.lr = 1, .momentum = 0.5};
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(spec));
  ASSERT_OK(table.Push({Ids{1, 2}, Floats{4, 4}}));
  ASSERT_OK(table.Assign({Ids{1}, Floats{0}}));
  ASSERT_OK(table.Delete(Ids{2}));
  ASSERT_OK(table.Push({Ids{1, 2}, Floats{1, 1}}));
  EXPECT_THAT(Read(table, {1, 2}), ElementsAre(-3, -1));
}

TEST_F(Tables, TakeARateForOnePush) {
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(CountingSpec("t")));
  ASSERT_OK(table.Push({Ids{1}, Floats{1}}, {.lr = 0.25}));
  ASSERT_OK(table.Push({Ids{1}, Floats{1}}));
  EXPECT_THAT(Read(table, {1}), ElementsAre(-1.25));
}

TEST_F(Tables, OpenAgainWithTheSameSpecAndShowTheDifferenceOfAnother) {
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(CountingSpec("t")));
  ASSERT_OK(table.Push({Ids{1}, Floats{1}}));
  bool existed = false;
  ASSERT_OK_AND_ASSIGN(const Table again,
                       bank_.CreateTable(CountingSpec("t"), {.existed = &existed}));
  EXPECT_TRUE(existed);
  EXPECT_THAT(Read(again, {1}), ElementsAre(-1));
  EXPECT_ERROR(bank_.CreateTable(CountingSpec("t", 2)), kAlreadyExists, "'t'", "dim is 1, not 2");
}

TEST_F(Tables, RefuseOldHandlesAfterAResetOrADrop) {
  ASSERT_OK_AND_ASSIGN(const Table old, bank_.CreateTable(CountingSpec("t")));
  ASSERT_OK(old.Push({Ids{1}, Floats{1}}));
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(CountingSpec("t"), {.reset = true}));
  Floats out(1);
  EXPECT_ERROR(old.Lookup(Ids{1}, out), kNotFound, "'t'", "dropped or reset");
  EXPECT_ERROR(old.Push({Ids{1}, Floats{1}}), kNotFound, "'t'", "not applied");
  EXPECT_ERROR(old.Describe(), kNotFound, "'t'");
  EXPECT_THAT(Read(table, {1}), ElementsAre(0));

  ASSERT_OK(bank_.DropTable("t"));
  EXPECT_ERROR(table.Lookup(Ids{1}, out), kNotFound, "'t'");
  EXPECT_ERROR(bank_.DropTable("t"), kNotFound, "no table 't'");
  EXPECT_TRUE(bank_.ListTables()->empty());
}

TEST_F(Tables, KeepANameAsTextAndOutOfEveryPath) {
  const Ids ids = {1};
  for (const char* name : {"../up", "a/b", "ünï 表", "%s%n", "-"}) {
    ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(CountingSpec(name)));
    ASSERT_OK(table.Push({ids, Floats{1}}));
    EXPECT_THAT(Read(*bank_.OpenTable(name), ids), ElementsAre(-1)) << name;
  }
  std::vector<std::string> names;
  ASSERT_OK_AND_ASSIGN(const auto tables, bank_.ListTables());
  names.reserve(tables.size());
  for (const TableInfo& info : tables) names.push_back(info.spec.name);
  EXPECT_THAT(names, ElementsAre("%s%n", "-", "../up", "a/b", "ünï 表"));
  EXPECT_FALSE(std::filesystem::exists(cluster_.data() + "/../up"));
}

TEST_F(Tables, SplitBatchesOfAnySizeAtTheSmallestAndLargestDimension) {
  for (const auto& [dim, rows] : {std::pair{1, 400'000}, {64, 60'000}, {kMaxDim, 40}}) {
    TableSpec spec = CountingSpec("t", dim);
    spec.optimizer = Adam{};
    ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(spec, {.reset = true}));
    Ids ids(rows);
    std::iota(ids.begin(), ids.end(), -17);
    Floats values(ids.size() * dim);
    std::iota(values.begin(), values.end(), 0.0F);
    ASSERT_OK(table.ScatterAdd({ids, values}));
    EXPECT_TRUE(Read(table, ids) == values) << dim;
    EXPECT_EQ(table.Describe()->rows_stored, rows);
    size_t scanned = 0;
    ASSERT_OK(table.Scan([&](const RowBatch& batch) {
      scanned += batch.ids.size();
      EXPECT_EQ(batch.values.back(), values[(batch.ids.back() + 18) * dim - 1]);
      return absl::OkStatus();
    }));
    EXPECT_EQ(scanned, rows);
  }
}

TEST_F(Tables, ServeManyTablesInOneCall) {
  ASSERT_OK_AND_ASSIGN(const Table a, bank_.CreateTable(CountingSpec("a")));
  ASSERT_OK_AND_ASSIGN(const Table b, bank_.CreateTable(CountingSpec("b", 2)));
  ASSERT_OK(
      bank_.Push({{{a, {Ids{1, 2}, Floats{1, 2}}}, {b, {Ids{1}, Floats{3, 4}}, {}, {.lr = 2}}}}));
  Floats from_a(2), from_b(2), pooled(1);
  ASSERT_OK(bank_.Lookup(
      {{{a, Ids{2, 1}, from_a}, {b, Ids{1}, from_b}, {a, Ids{1, 2, 2}, pooled, Bags{Ids{0}}}}}));
  EXPECT_THAT(from_a, ElementsAre(-2, -1));
  EXPECT_THAT(from_b, ElementsAre(-6, -8));
  EXPECT_THAT(pooled, ElementsAre(-5));
}

TEST_F(Tables, PoolBagsAndTrainThroughThem) {
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(CountingSpec("t")));
  ASSERT_OK(table.Assign({Ids{1, 2}, Floats{10, 20}}));
  const Ids ids = {1, 2, 2};
  const Ids offsets = {0, 2, 2};
  const Floats weights = {1, 3, 2};
  const Bags bags = {offsets, weights, PoolMode::kMean};
  Floats pooled(3);
  PooledLookup saved;
  ASSERT_OK(bank_.Lookup({{{table, ids, pooled, bags, &saved}}}));
  EXPECT_THAT(pooled, ElementsAre(17.5, 0, 20));

  // The mean's derivative by a weight is (row - mean) / sum of weights.
  const Floats gradient = {4, 100, 1};
  Floats weight_gradients(3);
  ASSERT_OK(saved.WeightGradients(gradient, weight_gradients));
  EXPECT_THAT(weight_gradients, ElementsAre(-7.5, 2.5, 0));
  Floats row_gradients(saved.ids().size());
  ASSERT_OK(saved.RowGradients(gradient, row_gradients));
  ASSERT_OK(table.Push({saved.ids(), row_gradients}));
  EXPECT_THAT(Read(table, {1, 2}), ElementsAre(9, 16));
  ASSERT_OK(table.PushPooled(ids, bags, gradient));
  EXPECT_THAT(Read(table, {1, 2}), ElementsAre(8, 12));
}

TEST_F(Tables, LeaveAndReportARowThatWouldOverflow) {
  ASSERT_OK_AND_ASSIGN(const Table table, bank_.CreateTable(CountingSpec("t")));
  constexpr float kHuge = std::numeric_limits<float>::max();
  ASSERT_OK(table.Assign({Ids{7}, Floats{-kHuge}}));
  ASSERT_OK_AND_ASSIGN(const WriteResult result, table.Push({Ids{7, 8}, Floats{kHuge, 1}}));
  EXPECT_EQ(result.rejected_count, 1);
  ASSERT_EQ(result.rejected.size(), 1);
  EXPECT_EQ(result.rejected[0].table, "t");
  EXPECT_EQ(result.rejected[0].id, 7);
  EXPECT_THAT(Read(table, {7, 8}), ElementsAre(-kHuge, -1));
}

}  // namespace
}  // namespace rowbank::test
