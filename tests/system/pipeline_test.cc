// Steps that return before the disk has them, and batches that are fetched ahead.
#include <bit>
#include <cmath>
#include <csignal>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "proto/rpcs.h"
#include "proto/sparse_protocol.h"
#include "rowbank/v1/server.pb.h"
#include "tests/support/cluster_status.h"
#include "tests/support/eventually.h"
#include "tests/support/knobs.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

constexpr int kPipelineDim = 32;
constexpr int kPipelineRows = 20'000;

std::vector<Table> CreateTablesOfEachKind(const Bank& bank) {
  std::vector<TableSpec> specs(4, {.dim = kPipelineDim, .seed = 1});
  specs[0].optimizer = Adam{.lr = 0.01};
  specs[0].padding_id = 3;
  specs[1].dtype = Dtype::kBfloat16;
  specs[2].expire_after_steps = 3;
  specs[3].admit_after = 2;
  std::vector<Table> tables;
  for (TableSpec& spec : specs) {
    spec.name = "t" + std::to_string(tables.size());
    tables.push_back(bank.CreateTable(spec).value());
  }
  return tables;
}

// Each gradient comes from the rows that were looked up, so a stale or lost one shows at the end.
// `between` is called with the number of each half step.
std::vector<uint32_t> TrainToBits(
    const Bank& bank, bool pipelined, int steps,
    const std::function<void(int)>& between = [](int) {}) {
  const std::vector<Table> tables = CreateTablesOfEachKind(bank);
  std::mt19937_64 random(Knob("SEED", 1));
  const auto draw = [&] {
    Ids ids(random() % 8 == 0 ? random() % 3 : 4000);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % (1 + random() % kPipelineRows));
    return ids;
  };
  Ids coming = draw();
  for (int step = 0; step < steps; ++step) {
    const Ids ids = std::exchange(coming, draw());
    std::vector<Floats> rows(tables.size(), Floats(ids.size() * kPipelineDim));
    std::vector<TableIds> ahead;
    std::vector<TableLookup> lookups;
    std::vector<TablePush> pushes;
    for (size_t t = 0; t < tables.size(); ++t) {
      ahead.push_back({tables[t], coming});
      lookups.push_back({tables[t], ids, rows[t]});
      pushes.push_back({tables[t], {ids, rows[t]}});
    }
    if (pipelined) {
      EXPECT_OK(bank.LookAhead(ahead));
    }
    EXPECT_OK(bank.Lookup(lookups));
    for (Floats& own : rows) {
      for (float& value : own) value = std::sin(100 * value + 1);
    }
    // Most steps leave the background time enough to fetch the next batch.
    if (pipelined && step % 4 != 0) absl::SleepFor(absl::Milliseconds(15));
    between(2 * step);
    EXPECT_OK(pipelined ? bank.Step(pushes) : bank.Push(pushes));
    between(2 * step + 1);
  }
  std::vector<uint32_t> bits;
  for (const Table& table : tables) {
    for (const float value : Read(table, Range(0, kPipelineRows))) {
      bits.push_back(std::bit_cast<uint32_t>(value));
    }
    EXPECT_EQ(table.Describe()->step, steps);
  }
  return bits;
}

void CutAllPower(Cluster& cluster) {
  for (int server = 0; server < cluster.size(); ++server) cluster.Inject(server, DiskFault::kHang);
  for (int server = 0; server < cluster.size(); ++server) cluster.CutPower(server);
  for (int server = 0; server < cluster.size(); ++server) cluster.Start(server);
}

v1::ServerStatus StatusOfServer(const Cluster& cluster) {
  return PlainClient(cluster.address())
      .Call<v1::ServerStatus>(wire::kGetStatus.path, v1::GetStatusRequest())
      .value();
}

TEST(Pipeline, GivesThePlainLoopsBitsThroughKillsAndLossesOfPower) {
  const int steps = static_cast<int>(Knob("STEPS", 40));
  const std::vector<std::string> flags = {"--shards=4", "--log-size=8MiB"};
  const auto expected =
      TrainToBits(Cluster(1, {"--shards=4", "--no-shared-memory"}).Connect(), false, steps);
  Cluster cluster(std::vector<Host>(2), flags, Cluster::Disks::kFaulty);
  const auto strike = [&](int half_step) {
    const int server = half_step / 7 % 2;
    if (half_step % 7 != 6) return;
    half_step % 3 == 0 ? cluster.Kill(server) : cluster.CutPower(server);
    cluster.Start(server);
  };
  EXPECT_TRUE(TrainToBits(cluster.Connect(), true, steps, strike) == expected);
}

TEST(Pipeline, GivesThePlainLoopsBitsThroughFailoversAndLossesOfAllPower) {
  const int steps = static_cast<int>(Knob("STEPS", 24));
  const auto expected = TrainToBits(Cluster(1, {"--shards=4"}).Connect(), false, steps);
  const EtcdCluster etcd;
  Cluster cluster(std::vector<Host>(3), EtcdFlags(etcd, {"--shards=4", "--memory=1GiB"}),
                  Cluster::Disks::kFaulty);
  AwaitSettled(cluster, 3);
  std::optional<int> down;
  const auto strike = [&](int half_step) {
    if (half_step % 11 == 3) {
      AwaitSettled(cluster, 3);
    } else if (half_step % 22 == 7) {
      cluster.CutPower(down.emplace(half_step % 3));
    } else if (half_step % 22 == 18) {
      CutAllPower(cluster);
    } else if (half_step % 11 == 1 && down) {
      cluster.Start(*std::exchange(down, std::nullopt));
    }
  };
  EXPECT_TRUE(TrainToBits(cluster.Connect(), true, steps, strike) == expected);
}

class Steps : public testing::Test {
 protected:
  absl::Status Step(const Table& table, const Ids& ids) const {
    const Floats values(ids.size() * table.dim(), -1);
    return bank_.Step({{{table, {ids, values}}}}).status();
  }
  // Returns once the servers have been asked for the rows.
  void FetchAhead(const Ids& ids) const {
    const uint64_t before = StatusOfServer(cluster_).bytes_sent();
    ASSERT_OK(bank_.LookAhead({{{table_, ids}}}));
    ASSERT_TRUE(Eventually([&] {
      return StatusOfServer(cluster_).bytes_sent() > before + ids.size() * sizeof(float) * 256;
    }));
  }
  Floats FirstColumn(const Table& table, const Ids& ids) const {
    const Floats rows = Read(table, ids);
    Floats column;
    for (size_t i = 0; i < rows.size(); i += table.dim()) column.push_back(rows[i]);
    return column;
  }

  Cluster cluster_{
      std::vector<Host>(1), {"--shards=2", "--no-shared-memory"}, Cluster::Disks::kFaulty};
  const Bank bank_ = cluster_.Connect();
  const Table table_ = bank_.CreateTable(CountingSpec("t", 256)).value();
  const Table other_handle_ = cluster_.Connect().OpenTable("t").value();
};

TEST_F(Steps, ALookupFetchesAgainOnlyWhatAnyoneHasChanged) {
  const Ids ids = Range(0, 4000);
  ASSERT_OK(Step(table_, ids));
  ASSERT_NO_FATAL_FAILURE(FetchAhead(ids));
  ASSERT_OK(Step(table_, {0}));
  ASSERT_OK(other_handle_.Assign({Ids{1}, Floats(256, 7)}));
  ASSERT_OK(other_handle_.Delete(Ids{2}));
  Floats expected(ids.size(), 1);
  std::ranges::copy(Floats{2, 7, 0}, expected.begin());

  const uint64_t before = StatusOfServer(cluster_).bytes_sent();
  EXPECT_EQ(FirstColumn(table_, ids), expected);
  EXPECT_LT(StatusOfServer(cluster_).bytes_sent() - before, 40'000);
}

TEST_F(Steps, ALookupAfterARestartOrADropTrustsNothingThatWasFetched) {
  const Ids ids = Range(0, 4000);
  ASSERT_NO_FATAL_FAILURE(FetchAhead(ids));
  ASSERT_OK(other_handle_.Assign({Ids{1}, Floats(256, 7)}));
  EXPECT_EQ(cluster_.Terminate(), 0);
  cluster_.Start();
  EXPECT_EQ(FirstColumn(table_, ids)[1], 7);

  ASSERT_NO_FATAL_FAILURE(FetchAhead(ids));
  ASSERT_OK(cluster_.Connect().DropTable("t"));
  Floats rows(ids.size() * 256);
  EXPECT_ERROR(table_.Lookup(ids, rows), kNotFound);
}

TEST_F(Steps, EveryOtherCallSeesTheRowsThatTheComingBatchLacks) {
  const Ids ids = Range(0, 4000);
  for (int round = 1; round <= 30; ++round) {
    ASSERT_NO_FATAL_FAILURE(FetchAhead(Range(3900, 200)));
    ASSERT_OK(Step(table_, ids));
    if (round % 3 == 0) {
      ASSERT_THAT(FirstColumn(table_, Range(0, 10)), testing::Each(round));
    } else if (round % 3 == 1) {
      ASSERT_EQ(ScanAll(table_).at(5)[0], round);
    } else {
      ASSERT_TRUE(Eventually([&] { return FirstColumn(other_handle_, {5})[0] == round; }));
    }
  }
}

TEST_F(Steps, ThatALossOfPowerTakesAreSentAgainWithoutAnotherCall) {
  const Ids ids = Range(0, 64);
  for (int round = 1; round <= 4; ++round) {
    for (int i = 0; i < 5; ++i) ASSERT_OK(Step(table_, ids));
    CutAllPower(cluster_);
    ASSERT_TRUE(
        Eventually([&] { return FirstColumn(other_handle_, ids) == Floats(64, 5 * round); }));
  }
  ASSERT_OK(bank_.Flush());
  EXPECT_THAT(FirstColumn(other_handle_, ids), testing::Each(20));
}

TEST_F(Steps, OfASparseVariableAreInEachKindOfReadAfterALossOfPower) {
  // Row 0 is a long one, and each of the others has one entry.
  constexpr int kLong = wire::kMaxShortRow + 1;
  constexpr int kRows = 40;
  Ids rows(kLong, 0);
  Ids columns = Range(0, kLong);
  for (int row = 1; row < kRows; ++row) rows.push_back(row);
  columns.resize(rows.size(), 0);
  TableSpec spec = CountingSpec("sparse", kLong);
  spec.rows = kRows;
  ASSERT_OK_AND_ASSIGN(const SparseVariable variable, bank_.CreateSparse(spec, {rows, columns}));
  const Floats gradient(rows.size(), -1);
  const TablePush push = {.table = variable, .sparse = PatternValues{gradient}};
  const Ids ids = Range(0, kRows);
  for (int round = 1; round <= 9; ++round) {
    for (int i = 0; i < 2; ++i) ASSERT_OK(bank_.Step({&push, 1}));
    CutAllPower(cluster_);
    Floats values(rows.size());
    if (round % 3 == 0) {
      ASSERT_OK(variable.Values(values));
    } else {
      values = round % 3 == 1 ? variable.Rows(ids).value().values : FirstColumn(variable, ids);
    }
    ASSERT_TRUE(values == Floats(round % 3 == 2 ? kRows : rows.size(), 2 * round)) << round;
  }
}

TEST_F(Steps, AreOnDiskAfterAFlushOrTheConnectionsEnd) {
  const Ids ids = Range(0, 64);
  for (int round = 1; round <= 4; ++round) {
    {
      const Bank bank = cluster_.Connect();
      ASSERT_OK(bank.Step({{{table_, {ids, Floats(size_t{64} * 256, -1)}}}}));
      if (round % 2 == 0) {
        ASSERT_OK(bank.Flush());
      }
    }
    CutAllPower(cluster_);
    EXPECT_THAT(FirstColumn(other_handle_, ids), testing::Each(round));
  }
}

TEST_F(Steps, WhoseTailMeetsAFullDiskSaySoAndAreFinishedLater) {
  const Ids ids = Range(0, 4000);
  ASSERT_NO_FATAL_FAILURE(FetchAhead(Range(3999, 1)));
  // The one shared row fits into a block of the log that is there already.
  cluster_.Inject(0, DiskFault::kKeepFull);
  const absl::Status stepped = Step(table_, ids);
  EXPECT_ERROR(stepped.ok() ? bank_.Flush().status() : stepped, kResourceExhausted, "full");
  cluster_.Inject(0, DiskFault::kMend);
  ASSERT_TRUE(Eventually([&] { return bank_.Flush().ok(); }));
  const bool applied = stepped.ok() || OutcomeOf(stepped) != WriteOutcome::kNotApplied;
  EXPECT_THAT(FirstColumn(other_handle_, ids), testing::Each(applied ? 1 : 0));
}

TEST_F(Steps, ThatCannotBeSentAgainYetFailAScan) {
  const Ids ids = Range(0, 4000);
  bool refused = false;
  // The background may send the step again before the disk is full.
  for (int round = 1; round <= 20 && !refused; ++round) {
    ASSERT_OK(Step(table_, ids));
    CutAllPower(cluster_);
    cluster_.Inject(0, DiskFault::kKeepFull);
    size_t current = 0;
    const absl::Status scanned = table_.Scan([&](const RowBatch& batch) {
      current += std::ranges::count(batch.values, round);
      return absl::OkStatus();
    });
    refused = !scanned.ok();
    if (refused) {
      EXPECT_ERROR(scanned, kResourceExhausted, "lost an earlier step");
    } else {
      ASSERT_EQ(current, ids.size() * 256);
    }
    cluster_.Inject(0, DiskFault::kMend);
    ASSERT_TRUE(Eventually([&] { return bank_.Flush().ok(); }));
    ASSERT_THAT(FirstColumn(other_handle_, ids), testing::Each(round));
  }
  EXPECT_TRUE(refused);
}

TEST_F(Steps, ThatAreLostForGoodFailTheNextWrite) {
  const Ids ids = Range(0, 64);
  const Floats values(size_t{64} * 256, -1);
  int reported = 0;
  // A loss of power may spare the step, and the background may send it before the freeze.
  for (int round = 1; round <= 20 && reported == 0; ++round) {
    const float before = FirstColumn(table_, ids)[0];
    ASSERT_OK(Step(table_, ids));
    CutAllPower(cluster_);
    ASSERT_OK(cluster_.Connect().OpenTable("t")->Alter({.frozen = true}));
    const absl::Status flushed = bank_.Flush().status();
    EXPECT_EQ(flushed.ok(), FirstColumn(table_, ids) == Floats(64, before + 1)) << flushed;
    if (!flushed.ok()) {
      EXPECT_ERROR(flushed, kFailedPrecondition, "lost an earlier step", "frozen");
      ++reported;
    }
    ASSERT_OK(other_handle_.Alter({.frozen = false}));
  }
  EXPECT_EQ(reported, 1);
  EXPECT_OK(bank_.Flush());
}

}  // namespace
}  // namespace rowbank::test
