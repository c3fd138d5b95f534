// Kills real servers under load, at random and at every named point. docs/reference/guarantees.md
// tells more.
#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tests/support/cluster_status.h"
#include "tests/support/knobs.h"
#include "tests/support/range.h"
#include "tests/system/crash_clients.h"

namespace rowbank::test {
namespace {

// A server dies at the Nth time that it passes a point, for a random N up to `passes`.
struct CrashPoint {
  const char* name;
  int passes;
  bool on_first_server = false;  // Only that of shard 0 passes it.
};
constexpr CrashPoint kCrashPoints[] = {
    {"append.computed", 30},
    {"append.logged", 30},
    {"append.committed", 30},
    {"eviction.chosen", 200},
    {"checkpoint.frozen", 3},
    {"checkpoint.written", 3},
    {"checkpoint.linked", 3},
    {"checkpoint.ingested", 3},
    {"checkpoint.released", 3},
    {"create.logged", 4},
    {"drop.logged", 4},
    {"publish.sealing", 1},
    {"publish.logged", 1},
    {"recovery.opened", 1},
    {"recovery.replayed", 3},
    {"snapshot.closed", 2},
    {"snapshot.cut", 2},
    {"snapshot.linked", 2},
    {"snapshot.kept", 1},
    {"snapshot.everywhere", 1, true},
    {"snapshot.recorded", 1, true},
    {"snapshot.removing", 1},
    {"snapshot.deleted", 1, true},
    {"restore.loaded", 4},
    {"sparse.filled", 1},
};

class Crash : public testing::Test {
 protected:
  void Pause(int most_ms) { absl::SleepFor(absl::Microseconds(random_() % (most_ms * 1000))); }

  void KillAtRandom(int server) {
    cluster_.Kill(server);
    ++tally_["random"];
    ++kills_;
  }

  // For the servers that start next. A shard either evicts all the time, or holds all that it has.
  void ChooseCache(bool tiny) { cluster_.SetFlags(Flags(tiny)); }
  static std::vector<std::string> Flags(bool tiny) {
    return {"--shards=3", "--memory=1GiB", "--log-size=256KiB",
            tiny ? "--test-cache-per-shard=262144" : "--test-cache-per-shard=16777216"};
  }

  // Starts a server that is down, and has it die again. Returns whether it did so at the point.
  bool KillAt(int server, const CrashPoint& point) {
    ChooseCache(std::string(point.name).starts_with("eviction") || random_() % 3 > 0);
    cluster_.Launch(server, {absl::StrFormat("ROWBANK_TEST_KILL_AT=%s:%d", point.name,
                                             1 + random_() % point.passes)});
    Process& process = cluster_.process(server);
    const bool serves = process.WaitForOutput("listening on ");
    if (serves && !std::string(point.name).starts_with("recovery")) {
      process.Wait(absl::Seconds(3) * (1 + misses_));
    }
    process.Signal(SIGKILL);
    EXPECT_EQ(process.Wait(), 128 + SIGKILL) << "the server ended by itself";
    const std::string log = process.err();
    const size_t said = log.find(kDying);
    const size_t name = said + kDying.size();
    const bool hit = said != std::string::npos;
    ++tally_[hit ? log.substr(name, log.find('\n', name) - name) : "random"];
    ++kills_;
    misses_ = hit ? 0 : misses_ + 1;
    return hit;
  }

  static constexpr std::string_view kDying = "dying at the kill point ";

  const int64_t seed_ = Knob("SEED", 1);
  std::mt19937_64 random_{static_cast<uint64_t>(seed_)};
  Cluster cluster_{2, Flags(/*tiny=*/true)};
  std::map<std::string, int> tally_;
  int kills_ = 0;
  int misses_ = 0;
};

TEST_F(Crash, LosesAndDoublesNothing) {
  const int64_t wanted = Knob("KILLS", 0);
  CrashClients clients(cluster_, seed_);
  // It goes on until each point has had a turn. A point that is never reached fails the test.
  for (size_t turn = 0; (kills_ < wanted || turn < std::size(kCrashPoints)) && misses_ < 6;) {
    if (!clients.AwaitProgress()) {
      ADD_FAILURE() << "the clients have stopped";
      break;
    }
    Relay& relay = clients.SomeRelay(random_);
    relay.LoseAnswers(true);
    Pause(30);
    const bool dies_unheard = random_() % 2 == 0;
    relay.LoseAnswers(dies_unheard);
    Pause(30);

    const auto point = [&] { return kCrashPoints[(seed_ + turn) % std::size(kCrashPoints)]; };
    const int server = point().on_first_server ? 0 : static_cast<int>(random_() % 2);
    KillAtRandom(server);
    relay.LoseAnswers(false);
    if (random_() % 6 == 0) {
      KillAtRandom(1 - server);
      cluster_.Launch(1 - server);
    }
    for (int again = 0; again < 2 && (server == 0 || !point().on_first_server); ++again) {
      if (!KillAt(server, point())) break;
      ++turn;
    }
    cluster_.Start(server);
  }
  clients.Finish();
  ASSERT_LT(misses_, 6) << "a kill point is never reached";
  ASSERT_FALSE(HasFailure()) << "after " << kills_ << " kills";

  clients.CheckEverything();
  for (const int server : {0, 1}) cluster_.Kill(server);
  for (const int server : {0, 1}) cluster_.Start(server);
  clients.CheckEverything();
  ExpectNoDamage(cluster_);
  EXPECT_GT(clients.snapshots_checked(), 0);
  std::cout << "kills: " << kills_ << '\n' << clients.Summary();
  for (const auto& [point, count] : tally_) std::cout << "at " << point << ": " << count << '\n';
}

// A shard that fits its cache discards its oldest files, once newer ones have all of their rows.
TEST(CrashOfAResidentShard, WhileItDiscardsFilesLosesNothing) {
  constexpr int kRows = 2000;
  constexpr int kDim = 64;
  std::mt19937_64 random(Knob("SEED", 1));
  Cluster cluster(1, {"--shards=1", "--log-size=512KiB"});
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t", kDim)));
  Floats expected(size_t{kRows} * kDim, -1);
  ASSERT_OK(table.Push({Range(0, kRows), Floats(expected.size(), 1)}));
  std::jthread trainer([&](const std::stop_token& stop) {
    for (Ids ids(200); !stop.stop_requested(); absl::SleepFor(absl::Milliseconds(5))) {
      for (int64_t& id : ids) id = static_cast<int64_t>(random() % (1 + random() % kRows));
      ASSERT_OK(table.Push({ids, Floats(ids.size() * kDim, 1)}));
      for (const int64_t id : ids) {
        for (float& value : std::span(expected).subspan(id * kDim, kDim)) --value;
      }
    }
  });
  cluster.Kill();
  for (int passes = 1; passes <= 3; ++passes) {
    cluster.Launch(0, {"ROWBANK_TEST_KILL_AT=checkpoint.discarded:" + std::to_string(passes)});
    EXPECT_EQ(cluster.process().Wait(), 128 + SIGKILL);
  }
  trainer.request_stop();
  cluster.Start();
  trainer.join();
  EXPECT_TRUE(Read(table, Range(0, kRows)) == expected);
}

TEST(FirstStart, ThatIsCutShortIsMadeGoodByTheNext) {
  Cluster cluster(1, {"--shards", "2"});
  cluster.Kill();
  std::filesystem::remove_all(cluster.data());
  for (const std::string point : {"checkpoint.written", "first_start.made"}) {
    cluster.Launch(0, {"ROWBANK_TEST_KILL_AT=" + point + ":1"});
    ASSERT_EQ(cluster.process().Wait(), 128 + SIGKILL);
  }
  cluster.Start();
  EXPECT_OK(cluster.Connect().CreateTable(CountingSpec("t")));
}

}  // namespace
}  // namespace rowbank::test
