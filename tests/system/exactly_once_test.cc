// No update is lost or doubled, and no layout changes a bit, whatever happens to the servers.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstring>
#include <future>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "core/ids.h"
#include "tests/support/cluster.h"
#include "tests/support/relay.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;

const CallOptions kBrief = {.timeout = absl::Milliseconds(400)};

void InThreads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

// Every optimizer, on gradients that depend on the rows read, so that one wrong bit spreads.
// Returns the bits of the final rows, with their ids and the tables' counts.
std::vector<int64_t> Train(const Bank& bank, std::atomic<int>& pushes_begun) {
  constexpr int kDim = 67;
  constexpr int kIds = 1500;
  const Optimizer optimizers[] = {Sgd{.lr = 0.1, .momentum = 0.9, .nesterov = true},
                                  Adagrad{.lr = 0.1, .lr_decay = 0.01},
                                  RowwiseAdagrad{.lr = 0.1, .max_norm = 0.5},
                                  Adam{.lr = 0.01, .weight_decay = 0.01},
                                  RowwiseAdam{.lr = 0.01},
                                  Ftrl{.lr = 0.1, .l1 = 0.001}};
  std::vector<Table> tables;
  for (const Optimizer& optimizer : optimizers) {
    tables.push_back(
        *bank.CreateTable({.name = ToString(optimizer), .dim = kDim, .optimizer = optimizer}));
  }
  std::mt19937_64 random(1);
  Ids ids(kIds);
  std::vector<Floats> rows(tables.size(), Floats(size_t{kIds} * kDim));
  std::vector<TableLookup> lookups;
  std::vector<TablePush> pushes;
  for (size_t t = 0; t < tables.size(); ++t) {
    lookups.push_back({tables[t], ids, rows[t]});
    pushes.push_back({tables[t], {ids, rows[t]}});
  }
  for (int step = 0; step < 40; ++step) {
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % (1 + random() % 60'000)) - 100;
    EXPECT_OK(bank.Lookup(lookups));
    ++pushes_begun;
    EXPECT_OK(bank.Push(pushes));
    EXPECT_OK(tables[3].Delete(std::span(ids).first(5)));
  }

  std::vector<int64_t> bits;
  for (const Table& table : tables) {
    for (const auto& [id, row] : ScanAll(table)) {
      bits.push_back(id);
      const size_t at = bits.size();
      bits.resize(at + (kDim + 1) / 2);
      std::memcpy(&bits[at], row.data(), sizeof(float) * kDim);
    }
    const TableInfo info = *table.Describe();
    EXPECT_EQ(info.step, 40);
    EXPECT_GT(info.rows_stored, 20'000);
    bits.push_back(info.rows_stored);
  }
  return bits;
}

// Kills and restarts the servers in turn, each time that `progress` has gone on by `interval`.
int KillUntilReady(Cluster& cluster, const std::future<void>& done,
                   const std::atomic<int>& progress, int interval) {
  int kills = 0;
  for (int next = interval;
       done.wait_for(std::chrono::milliseconds(3)) != std::future_status::ready;) {
    if (progress < next) continue;
    absl::SleepFor(absl::Milliseconds(4 + 3 * kills));  // To meet a push at different stages.
    cluster.Kill(kills % cluster.size());
    cluster.Start(kills++ % cluster.size());
    next = progress + interval;
  }
  return kills;
}

TEST(Training, GivesTheSameBitsForAnyServersShardsCacheAndRestarts) {
  std::atomic<int> steps = 0;
  const std::vector<int64_t> expected = Train(Cluster(1, {"--shards", "1"}).Connect(), steps);
  EXPECT_TRUE(Train(Cluster(3, {"--shards", "7"}).Connect(2), steps) == expected) << "3 servers";

  // The rows come to about 90 MiB, and the cache to 45.
  const std::vector<std::string> tiny = {"--memory", "128MiB", "--log-size", "16MiB"};
  EXPECT_TRUE(Train(Cluster(1, tiny).Connect(), steps) == expected) << "a tiny cache";

  for (const int servers : {1, 3}) {
    Cluster cluster(servers, {"--shards", "4", "--memory", "128MiB", "--log-size", "32MiB"});
    std::vector<int64_t> bits;
    steps = 0;
    const auto done =
        std::async(std::launch::async, [&] { bits = Train(cluster.Connect(), steps); });
    EXPECT_GE(KillUntilReady(cluster, done, steps, 7), 3);
    EXPECT_TRUE(bits == expected) << "killing " << servers;
  }
}

TEST(Training, LeavesMinus4000AfterFourClientsPush1000TimesAndAdamFinite) {
  const Cluster cluster(1, {"--shards", "2"});
  TableSpec adam_spec = CountingSpec("adam");
  adam_spec.optimizer = Adam{.lr = 1};
  InThreads(4, [&](int) {
    const Bank bank = cluster.Connect();
    ASSERT_OK_AND_ASSIGN(const Table sgd, bank.CreateTable(CountingSpec("sgd")));
    ASSERT_OK_AND_ASSIGN(const Table adam, bank.CreateTable(adam_spec));
    for (int i = 0; i < 1000; ++i) {
      ASSERT_OK(bank.Push({{{sgd, {Ids{7}, Floats{1}}}, {adam, {Ids{7}, Floats{1}}}}}));
    }
  });
  const Bank bank = cluster.Connect();
  EXPECT_THAT(Read(*bank.OpenTable("sgd"), {7}), ElementsAre(-4000));
  const float row = Read(*bank.OpenTable("adam"), {7})[0];
  EXPECT_TRUE(std::isfinite(row) && row < -1000) << row;
}

TEST(Training, CountsEveryPushOfSeveralClientsOnceThroughKills) {
  Cluster cluster(2, {"--shards", "4"});
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t")));
  Ids ids(200);
  std::iota(ids.begin(), ids.end(), 0);
  std::atomic<int> pushes = 0;
  const auto done = std::async(std::launch::async, [&] {
    InThreads(4, [&](int) {
      ASSERT_OK_AND_ASSIGN(const Table own, cluster.Connect().OpenTable("t"));
      for (int i = 0; i < 300; ++i, ++pushes) ASSERT_OK(own.Push({ids, Floats(ids.size(), 1)}));
    });
  });
  EXPECT_GE(KillUntilReady(cluster, done, pushes, 120), 2);
  EXPECT_THAT(Read(table, ids), Each(-1200));
}

TEST(Training, AppliesAPushOnceWhoseAnswerIsLostWithTheConnectionOrTheServer) {
  Cluster cluster(1, {"--shards", "2"});
  Relay relay(cluster.address());
  ASSERT_OK_AND_ASSIGN(const Table direct, cluster.Connect().CreateTable(CountingSpec("t")));
  ASSERT_OK_AND_ASSIGN(const Bank bank, Bank::Connect(relay.address()));
  ASSERT_OK_AND_ASSIGN(const Table table, bank.OpenTable("t"));
  const Ids ids = {1, 2, 3, 4, 5, 6, 7, 8};
  Floats expected(8);
  for (const bool kill : {false, true}) {
    for (const bool give_up : {false, true}) {
      for (float& row : expected) --row;
      std::atomic<bool> applied = false;
      relay.LoseAnswers(true);
      auto push = bank.PushAsync({{{table, {ids, Floats(8, 1)}}}},
                                 {.interrupted = [&] { return give_up && applied; }});
      for (int i = 0; i < 3000 && Read(direct, ids) != expected; ++i) {
        absl::SleepFor(absl::Milliseconds(10));
      }
      applied = true;
      push.wait_for(std::chrono::milliseconds(give_up ? 30'000 : 100));
      if (kill) cluster.Kill();
      relay.LoseAnswers(false);
      if (kill) cluster.Start();
      const absl::Status pushed = push.get().status();
      EXPECT_TRUE(give_up ? OutcomeOf(pushed) == WriteOutcome::kUnknown : pushed.ok()) << pushed;
      ASSERT_OK(bank.Flush());
      ASSERT_EQ(Read(table, ids), expected) << "kill " << kill << ", give up " << give_up;
    }
  }
}

TEST(Training, SharesOneBankAmongThreadsWhichSeeTheirOwnPushesAndNoHalfRow) {
  constexpr int kDim = 2048;
  const Cluster cluster(1, {"--shards", "2"});
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t", kDim)));
  InThreads(8, [&](int thread) {
    const Ids ids = {-1, thread};
    for (int i = 1; i <= 100; ++i) {
      ASSERT_OK(table.Push({ids, Floats(size_t{2} * kDim, 1)}));
      const Floats rows = Read(table, ids);
      ASSERT_EQ(std::count(rows.begin(), rows.begin() + kDim, rows[0]), kDim);
      ASSERT_EQ(std::count(rows.begin() + kDim, rows.end(), -i), kDim);
    }
  });
  EXPECT_THAT(Read(table, {-1}), Each(-800));
  EXPECT_EQ(table.Describe()->step, 800);
}

TEST(Training, AppliesAsynchronousPushesInOrderThroughARestart) {
  Cluster cluster(1, {"--shards", "2"});
  const Bank bank = cluster.Connect();
  TableSpec spec = CountingSpec("t");
  // A push makes the row half of itself, less half the gradient, so the order shows.
  spec.optimizer = Sgd{.lr = 0.5, .weight_decay = 1};
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(spec));
  std::vector<std::future<absl::StatusOr<WriteResult>>> pushes;
  double expected = 0;
  for (int i = 1; i <= 18; ++i) {
    if (i == 10) {
      cluster.Kill();
      cluster.Launch();
    }
    pushes.push_back(bank.PushAsync({{{table, {Ids{1}, Floats{static_cast<float>(i)}}}}}));
    expected = (expected - i) / 2;
  }
  ASSERT_OK(bank.Flush());
  for (auto& push : pushes) EXPECT_OK(push.get());
  Floats row(1);
  const Ids ids = {1};
  ASSERT_OK(bank.LookupAsync({{table, ids, row}}).get());
  EXPECT_EQ(row[0], expected);
}

TEST(Training, ResumesAdamAtTheTablesStepOnAShardThatGotNoIds) {
  Cluster cluster(2, {"--shards", "2"});
  Ids on_shard(2);
  for (int64_t id = 1; id < 50; ++id) on_shard[ShardOf(id, 2)] = id;
  TableSpec spec = CountingSpec("t");
  spec.optimizer = Adam{.lr = 1};
  {
    ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(spec));
    for (int i = 0; i < 9; ++i) ASSERT_OK(table.Push({Ids{on_shard[1]}, Floats{1}}));
  }
  cluster.Kill(1);
  cluster.Start(1);
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(spec));
  ASSERT_OK(table.Push({Ids{on_shard[0]}, Floats{1}}));
  const double at_step_10 =
      0.1 / (1 - std::pow(0.9, 10)) / std::sqrt(0.001 / (1 - std::pow(0.999, 10)));
  EXPECT_THAT(Read(table, {on_shard[0]}), ElementsAre(FloatNear(-at_step_10, 1e-5)));
  EXPECT_EQ(table.Describe()->step, 10);
}

TEST(Training, KeepsAcknowledgedPushesThroughAKillWithoutSyncing) {
  Cluster cluster(1, {"--shards", "3", "--no-sync"});
  EXPECT_THAT(cluster.process().err(), testing::HasSubstr("without syncing"));
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t")));
  const Ids ids = {1, 2, 3, 4, 5, 6, 7, 8};
  for (int i = 0; i < 10; ++i) ASSERT_OK(table.Push({ids, Floats(8, 1)}));
  cluster.Kill();
  cluster.Start();
  EXPECT_THAT(Read(table, ids), Each(-10));
}

// Two servers, and ids on both.
class Outage : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(Push()); }

  absl::Status Push(const CallOptions& call = {}) {
    return table_.Push({ids_, ones_}, {}, call).status();
  }
  void Freeze(int server) {
    cluster_.process(server).Signal(SIGSTOP);
    siginfo_t info = {};
    waitid(P_PID, cluster_.process(server).pid(), &info, WSTOPPED);
  }
  void Thaw(int server) { cluster_.process(server).Signal(SIGCONT); }

  Cluster cluster_{2, {"--shards", "2"}};
  Bank bank_ = cluster_.Connect();
  Table table_ = *bank_.CreateTable(CountingSpec("t"));
  const Ids ids_ = {1, 2, 3, 4, 5, 6, 7, 8};
  const Floats ones_ = Floats(8, 1);
};

TEST_F(Outage, OfAFrozenServerLeavesAWriteUnknownUntilAFlushFinishesIt) {
  Freeze(1);
  const absl::Status pushed = Push(kBrief);
  EXPECT_ERROR(pushed, kDeadlineExceeded, "'t'", cluster_.address(1), "do not send this write");
  EXPECT_EQ(OutcomeOf(pushed), WriteOutcome::kUnknown);
  const absl::Status next = Push(kBrief);
  EXPECT_ERROR(next, kDeadlineExceeded, "an earlier write is unfinished");
  EXPECT_EQ(OutcomeOf(next), WriteOutcome::kNotApplied);
  Thaw(1);
  ASSERT_OK(bank_.Flush());
  EXPECT_THAT(Read(table_, ids_), Each(-2));
}

TEST_F(Outage, OfAServerThatDiesWithAWriteUnreadIsMadeGoodByTheNextWrite) {
  Freeze(1);
  EXPECT_EQ(OutcomeOf(Push(kBrief)), WriteOutcome::kUnknown);
  cluster_.Kill(1);
  cluster_.Start(1);
  ASSERT_OK(Push());
  EXPECT_THAT(Read(table_, ids_), Each(-3));
  EXPECT_EQ(table_.Describe()->step, 3);
}

TEST_F(Outage, LeavesRejectedRowsToBeReportedByTheCallThatFinishesTheirWrite) {
  const Floats huge(8, 3e38);
  ASSERT_OK(table_.Assign({ids_, huge}));
  for (const bool by_flush : {true, false}) {
    Freeze(1);
    EXPECT_EQ(OutcomeOf(table_.ScatterAdd({ids_, huge}, kBrief).status()), WriteOutcome::kUnknown);
    Thaw(1);
    ASSERT_OK(table_.Delete(Ids{100}));
    ASSERT_OK_AND_ASSIGN(const WriteResult result,
                         by_flush ? bank_.Flush() : table_.Push({Ids{100}, Floats{1}}));
    EXPECT_EQ(result.rejected_count, 8);
    EXPECT_EQ(result.rejected.size(), 8);
    EXPECT_EQ(bank_.Flush()->rejected_count, 0);
  }
}

TEST_F(Outage, OfADeadServerIsNamedByEveryCallAndChangesNothing) {
  cluster_.Kill(1);
  const std::string& dead = cluster_.address(1);
  Floats out(8);
  EXPECT_ERROR(table_.Lookup(ids_, out, kBrief), kDeadlineExceeded, "'t'", dead, "refused");
  // Only now is the connection known to be broken. What is sent over it before may have arrived.
  EXPECT_ERROR(Push(kBrief), kDeadlineExceeded, "'t'", dead, "refused", "not applied");
  EXPECT_ERROR(bank_.OpenTable("t", kBrief), kDeadlineExceeded, "'t'", dead);
  EXPECT_ERROR(bank_.DropTable("t", {.timeout = absl::Seconds(1)}), kDeadlineExceeded, "'t'", dead);
  EXPECT_ERROR(Bank::Connect(dead, {}, kBrief), kDeadlineExceeded, dead, "refused");
  cluster_.Start(1);
  ASSERT_OK(bank_.Flush());
  EXPECT_THAT(Read(*bank_.OpenTable("t"), ids_), Each(-1));
}

TEST_F(Outage, OfAFrozenServerIsNamedByAResetWhichDoesNotStrikeLater) {
  Freeze(1);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_ERROR(
        bank_.CreateTable(CountingSpec("t"), {.reset = true}, {.timeout = absl::Seconds(1)}),
        kDeadlineExceeded, "'t'", cluster_.address(1));
  }
  Thaw(1);
  EXPECT_THAT(Read(*bank_.OpenTable("t"), ids_), Each(-1));
}

TEST_F(Outage, EndsAWriteOnTimeEvenBehindAMorePatientOne) {
  Freeze(1);
  auto patient = bank_.PushAsync({{{table_, {ids_, ones_}}}}, {.timeout = absl::Seconds(15)});
  EXPECT_ERROR(Push(kBrief), kDeadlineExceeded, "'t'", "earlier write", cluster_.address(1),
               "not applied");
  EXPECT_ERROR(bank_.Flush(kBrief), kDeadlineExceeded, cluster_.address(1), "outcome: unknown");
  Thaw(1);
  EXPECT_OK(patient.get());
  EXPECT_THAT(Read(table_, ids_), Each(-2));
}

TEST_F(Outage, CanBeInterruptedAndTheWriteStillAppliesOnce) {
  Freeze(1);
  const CallOptions interrupted = {.interrupted = [] { return true; }};
  Floats out(8);
  EXPECT_ERROR(table_.Lookup(ids_, out, interrupted), kCancelled, "interrupted");
  EXPECT_ERROR(Push(interrupted), kCancelled, "interrupted", "outcome: unknown");
  Thaw(1);
  ASSERT_OK(bank_.Flush());
  EXPECT_THAT(Read(table_, ids_), Each(-2));
}

TEST_F(Outage, BySigtermDrainsAndLeavesNothingToReplay) {
  std::atomic<int> pushes = 1;
  std::atomic<bool> stop = false;
  std::jthread trainer([&] {
    for (; !stop; ++pushes) ASSERT_OK(Push());
  });
  for (const int server : {0, 1}) {
    absl::SleepFor(absl::Milliseconds(100));
    EXPECT_EQ(cluster_.Terminate(server), 0);
    EXPECT_THAT(cluster_.process(server).err(), testing::HasSubstr("everything checkpointed"));
    // With all rows in the database, the log is down to its header.
    EXPECT_LE(std::filesystem::file_size(cluster_.data(server) + "/shard-000" +
                                         std::to_string(server) + "/redo"),
              16 << 10);
    cluster_.Start(server);
  }
  stop = true;
  trainer.join();
  EXPECT_THAT(Read(table_, ids_), Each(-pushes));
}

TEST_F(Outage, ByAForkFailsTheChildsCallsAtOnceAndSparesTheParents) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    Floats out(8);
    const bool refused =
        absl::IsFailedPrecondition(Push()) &&
        absl::IsFailedPrecondition(table_.Lookup(ids_, out)) &&
        absl::IsFailedPrecondition(bank_.PushAsync({{{table_, {ids_, ones_}}}}).get().status()) &&
        absl::IsFailedPrecondition(Bank::Connect(cluster_.address()).status());
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  ASSERT_OK(Push());
  EXPECT_THAT(Read(table_, ids_), Each(-2));
}

}  // namespace
}  // namespace rowbank::test
