// A server as its operator sees it: what it refuses at its start, and its memory and disk.
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "tests/support/cluster.h"
#include "tests/support/eventually.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using Words = std::vector<std::string>;

constexpr size_t kMiB = 1 << 20;

Words Serve(const std::string& listen, const std::string& data, const Words& flags = {}) {
  Words command = {ProgramPath("rowbank-server"), "--listen", listen, "--data", data};
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

// What a server says that ends with `status`, and without having served.
std::string Refusal(int status, const Words& command, const Words& environment = {}) {
  Process server(command, environment);
  EXPECT_FALSE(server.WaitForOutput("listening on "));
  EXPECT_EQ(server.Wait(absl::ZeroDuration()), status) << server.err();
  return server.err();
}

void ReplaceDirectory(const std::string& directory, const std::string& copy) {
  fs::remove_all(directory);
  fs::copy(copy, directory, fs::copy_options::recursive);
}

TEST(Start, SharesNeitherAPortNorADataDirectory) {
  const Cluster cluster(1, {"--shards", "1"});
  const TempDir other;
  EXPECT_THAT(Refusal(1, Serve(cluster.address(), other.path())),
              AllOf(HasSubstr(cluster.address()), HasSubstr("already in use")));
  EXPECT_THAT(Refusal(1, Serve(FreeAddress(), cluster.data())),
              AllOf(HasSubstr(cluster.data()), HasSubstr("in use by another server")));
  EXPECT_OK(cluster.Connect().CreateTable(CountingSpec("t")));
}

TEST(Start, NamesTheFlagThatIsWrong) {
  const TempDir data;
  const std::string own = FreeAddress();
  const auto refusal = [&](const Words& flags) {
    return Refusal(2, Serve(own, data.path(), flags));
  };
  EXPECT_THAT(refusal({"--memory", "64MiB"}), HasSubstr("at least 128 MiB"));
  EXPECT_THAT(refusal({"--memory", "128MiB", "--shards", "200"}), HasSubstr("200 shards needs"));
  EXPECT_THAT(refusal({"--memory", "lots"}), AllOf(HasSubstr("--memory"), HasSubstr("'lots'")));
  EXPECT_THAT(refusal({"--shards", "0"}), HasSubstr("--shards must be from 1"));
  EXPECT_THAT(refusal({"--peers", FreeAddress()}), HasSubstr("is not among --peers"));
  EXPECT_THAT(refusal({"--peers", own + "," + own}), HasSubstr("twice"));
  EXPECT_THAT(refusal({"--peers", own + ",nowhere"}), HasSubstr("'nowhere'"));
  EXPECT_FALSE(fs::exists(data / "rowbank.json"));
}

TEST(Start, TakesVariablesBelowFlagsAndNamesAnInvalidOne) {
  const TempDir data;
  const std::string own = FreeAddress();
  for (const std::string name : {"MEMORY", "LOG_SIZE", "SHARDS", "SYNC"}) {
    EXPECT_THAT(Refusal(2, Serve(own, data.path()), {"ROWBANK_" + name + "=banana"}),
                AllOf(HasSubstr("ROWBANK_" + name), HasSubstr("banana")));
  }
  Process server({ProgramPath("rowbank-server"), "--listen", own, "--shards", "2", "--sync"},
                 {"ROWBANK_DATA=" + data.path(), "ROWBANK_SHARDS=3", "ROWBANK_NO_SYNC=1"});
  ASSERT_TRUE(server.WaitForOutput("listening on " + own)) << server.err();
  EXPECT_THAT(server.err(), AllOf(HasSubstr("2 of 2 shards in " + data.path()),
                                  HasSubstr("syncing every write")));
}

TEST(Start, RefusesADirectoryThatContradictsItOrIsDamagedAndLosesNothing) {
  Cluster cluster(1, {"--shards", "2"});
  const std::string data = cluster.data();
  const std::string& own = cluster.address();
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t")));
  ASSERT_OK(table.Push({Range(0, 8), Floats(8, 1)}));
  cluster.Kill();
  EXPECT_THAT(Refusal(1, Serve(own, data, {"--shards", "3"})),
              HasSubstr("2 shards, not --shards 3"));
  EXPECT_THAT(Refusal(1, Serve(own, data, {"--peers", own + "," + FreeAddress()})),
              HasSubstr("belongs to a lone server"));

  const auto swap = [&] {
    fs::rename(data + "/shard-0000", data + "/aside");
    fs::rename(data + "/shard-0001", data + "/shard-0000");
    fs::rename(data + "/aside", data + "/shard-0001");
  };
  swap();
  EXPECT_THAT(Refusal(1, cluster.Command()), HasSubstr("belongs to another shard"));
  swap();
  for (const char* name : {"/shard-0001", "/rowbank.json"}) {
    fs::rename(data + name, data + "/aside");
    EXPECT_THAT(Refusal(1, cluster.Command()), AllOf(HasSubstr(name), HasSubstr("is missing")));
    fs::rename(data + "/aside", data + name);
  }

  const std::string path = data + "/rowbank.json";
  const std::string manifest = ReadFile(path);
  std::ofstream(path) << absl::StrReplaceAll(manifest, {{"\"format\": 2", "\"format\": 3"}});
  EXPECT_THAT(Refusal(1, cluster.Command()), HasSubstr("use a newer Rowbank"));
  std::ofstream(path) << R"({"identities": {"of": "another shape"}, "format": 3})";
  EXPECT_THAT(Refusal(1, cluster.Command()), HasSubstr("use a newer Rowbank"));
  std::ofstream(path) << manifest.substr(0, manifest.size() / 2);
  EXPECT_THAT(Refusal(1, cluster.Command()), HasSubstr("rowbank.json is damaged"));
  std::ofstream(path) << absl::StrReplaceAll(manifest, {{"count\": 1", "count\": 2"}});
  EXPECT_THAT(Refusal(1, cluster.Command()), HasSubstr("rowbank.json is damaged"));
  std::ofstream(path) << manifest;
  cluster.Start();
  EXPECT_THAT(Read(table, Range(0, 8)), Each(-1));
}

TEST(Start, RefusesABlankVolumeInACluster) {
  Cluster cluster(2, {"--shards", "2"});
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t")));
  ASSERT_OK(table.Push({Range(0, 8), Floats(8, 1)}));
  for (const int server : {0, 1}) {
    cluster.Kill(server);
    fs::rename(cluster.data(server), cluster.data(server) + "-aside");
    // The second time, the directory has the shards that the first made.
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT(Refusal(1, cluster.Command(server)), HasSubstr("must be blank or replaced"));
    }
    ReplaceDirectory(cluster.data(server), cluster.data(server) + "-aside");
    cluster.Start(server);
  }
  EXPECT_THAT(Read(table, Range(0, 8)), Each(-1));
}

TEST(Start, OnABlankVolumeDoesNotFoolAConnectedClient) {
  Cluster cluster(1, {"--shards", "1"});
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t")));
  cluster.Kill();
  fs::remove_all(cluster.data());
  cluster.Start();
  ASSERT_OK(cluster.Connect().CreateTable(CountingSpec("t")));
  Floats out(1);
  EXPECT_ERROR(table.Lookup(Ids{1}, out), kFailedPrecondition, "'t'", cluster.address(), "blank");
  EXPECT_ERROR(table.Push({Ids{1}, Floats{1}}), kFailedPrecondition, "not applied");
}

TEST(Start, LetsServersThatNeverMetMendTheirFlags) {
  const TempDir data;
  const std::string a = FreeAddress();
  const std::string b = FreeAddress();
  const std::string peers = a + "," + b;
  Process first(Serve(a, data / "a", {"--peers", peers, "--shards", "2"}));
  ASSERT_TRUE(first.WaitForOutput("made 1 of 2 shards"));
  // Frozen, it cannot be the one to notice the mistake.
  first.Signal(SIGSTOP);
  {
    Process mistaken(Serve(b, data / "b", {"--peers", peers, "--shards", "3"}));
    ASSERT_TRUE(mistaken.WaitForOutput("made 1 of 3 shards"));
  }
  first.Signal(SIGCONT);
  Process second(Serve(b, data / "b", {"--peers", peers, "--shards", "2"}));
  EXPECT_TRUE(second.WaitForOutput("listening on ")) << second.err();

  EXPECT_THAT(Refusal(1, Serve(FreeAddress(), data / "c",
                               {"--peers", peers, "--advertise", b, "--shards", "3"})),
              HasSubstr("the same --peers, in the same order, and the same --shards"));
}

TEST(Start, FinishesACatalogChangeThatWasCutShortAndRefusesAnOlderCopy) {
  Cluster cluster(2, {"--shards", "2"});
  const Bank bank = cluster.Connect();
  const std::string copy = cluster.data(1) + "-copy";
  const auto restart_with = [&](const std::string& to, const std::string& from) {
    for (const int server : {0, 1}) cluster.Kill(server);
    ReplaceDirectory(to, from);
    for (const int server : {0, 1}) cluster.Start(server);
  };
  ASSERT_OK_AND_ASSIGN(const Table old, bank.CreateTable(CountingSpec("t")));
  ASSERT_OK(old.Push({Range(0, 8), Floats(8, 1)}));
  restart_with(copy, cluster.data(1));
  ASSERT_OK(bank.CreateTable(CountingSpec("t"), {.reset = true}));
  // Now it is as if both had died after shard 0 had taken the reset, and before shard 1 had.
  restart_with(cluster.data(1), copy);
  ASSERT_OK_AND_ASSIGN(const Table table, bank.OpenTable("t"));
  ASSERT_OK(table.Push({Range(0, 8), Floats(8, 5)}));
  EXPECT_THAT(Read(table, Range(0, 8)), Each(-5));

  ASSERT_OK(bank.CreateTable(CountingSpec("u")));
  restart_with(cluster.data(1), copy);
  EXPECT_ERROR(bank.OpenTable("t"), kDataLoss, cluster.address(1), "older copy");
}

TEST(Start, WithExitWithParentEndsCleanlyWhenTheParentIsKilled) {
  const TempDir data;
  // If the server does not end, its alarm ends it.
  Words command = {"sh", "-c", "perl -e 'alarm 70; exec @ARGV' \"$@\" & wait", "sh"};
  for (const std::string& word :
       Serve(FreeAddress(), data.path(), {"--shards", "1", "--exit-with-parent"})) {
    command.push_back(word);
  }
  Process parent(command);
  ASSERT_TRUE(parent.WaitForOutput("listening on ")) << parent.err();
  parent.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return parent.err().find("checkpointed") != std::string::npos; }));
}

// The budget, a quarter for what the allocator has yet to give back, and what gRPC keeps for each
// connection, which the budget does not count.
void ExpectNear128MiB(const Process& server, int connections = 1) {
  std::cout << "peak resident memory: " << server.PeakMemory() / kMiB << " MiB\n";
  EXPECT_LT(server.PeakMemory(), 160 * kMiB + connections * kMiB / 8);
}

TEST(Memory, HoldsATableSeveralTimesTheBudget) {
  constexpr int kDim = 256;
  constexpr size_t kBatch = 16'384;  // 16 MiB.
  constexpr size_t kRows = 24 * kBatch;
  Cluster cluster(1, {"--memory", "128MiB"});
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t", kDim)));
  Floats values(kBatch * kDim);
  for (size_t first = 0; first < kRows; first += kBatch) {
    for (size_t i = 0; i < kBatch; ++i) values[i * kDim + 1] = static_cast<float>(first + i);
    ASSERT_OK(table.Push({Range(static_cast<int64_t>(first), kBatch), values}));
  }
  Ids ids;
  for (size_t id = 0; id < kRows; id += 7) ids.push_back(static_cast<int64_t>(id));
  const Floats rows = Read(table, ids);
  for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(rows[i * kDim + 1], -ids[i]);
  EXPECT_EQ(table.Describe()->rows_stored, kRows);
  ExpectNear128MiB(cluster.process());
}

TEST(Memory, IsEnoughForTheWidestRowsWithTheMostState) {
  Cluster cluster(1, {"--memory", "128MiB"});
  TableSpec spec = CountingSpec("t", kMaxDim);
  spec.optimizer = Adam{.lr = 1, .eps = 0};
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(spec));
  const Floats ones(size_t{100} * kMaxDim, 1);
  for (int i = 0; i < 2; ++i) ASSERT_OK(table.Push({Range(0, 100), ones}));
  EXPECT_THAT(Read(table, {0, 99}), Each(testing::FloatNear(-2, 1e-4)));
  ExpectNear128MiB(cluster.process());
}

TEST(Memory, StaysNearTheBudgetWhen200ClientsSendLargeCallsAtOnce) {
  constexpr int kDim = 1024;
  constexpr int kClients = 200;
  Cluster cluster(1, {"--memory", "128MiB"});
  ASSERT_OK_AND_ASSIGN(const Table table, cluster.Connect().CreateTable(CountingSpec("t", kDim)));
  const Floats ones(size_t{2000} * kDim, 1);  // 8 MB.
  {
    std::vector<std::jthread> clients;
    clients.reserve(kClients);
    for (int i = 0; i < kClients; ++i) {
      clients.emplace_back([&, ids = Range(i % 5 * 2000, 2000)] {
        // The last client waits for all the others.
        const Bank bank = cluster.Connect(0, absl::Seconds(240));
        ASSERT_OK_AND_ASSIGN(const Table own, bank.OpenTable("t"));
        ASSERT_OK(own.Push({ids, ones}));
        EXPECT_LE(Read(own, Range(ids[0], 400)).back(), -1);
      });
    }
  }
  EXPECT_THAT(Read(table, {0, 5000, 9999}), Each(-kClients / 5));
  ExpectNear128MiB(cluster.process(), kClients);
}

// A server whose data directory is a tmpfs of 96 MiB, in a mount namespace of its own.
class SmallDisk : public testing::Test {
 protected:
  void SetUp() override {
    if (Process(OnTmpfs({"true"})).Wait() != 0) GTEST_SKIP() << "this user may not mount a tmpfs";
  }

  Words OnTmpfs(Words command) const {
    command.insert(command.begin(),
                   {"unshare", "-Urm", "sh", "-c",
                    R"(mount -t tmpfs -o size=96m tmpfs "$0" && exec "$@")", data_.path()});
    return command;
  }
  std::string DiskOf(const Process& server) const {
    return "/proc/" + std::to_string(server.pid()) + "/root" + data_.path();
  }

  const TempDir data_;
  const std::string address_ = FreeAddress();
};

TEST_F(SmallDisk, LeavesAPushIncompleteUntilThereIsRoomForAFlush) {
  const TempDir other_data;
  const std::string other_address = FreeAddress();
  const Words flags = {"--shards", "2", "--peers", other_address + "," + address_};
  const Process other(Serve(other_address, other_data.path(), flags));
  Process server(OnTmpfs(Serve(address_, data_.path(), flags)));
  ASSERT_OK_AND_ASSIGN(const Bank bank, Bank::Connect(address_));
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(CountingSpec("t")));
  std::ofstream(DiskOf(server) + "/clutter") << std::string(96 * kMiB, 'x');
  ASSERT_TRUE(server.WaitForOutput("the disk is full"));

  const absl::Status pushed = table.Push({Range(0, 8), Floats(8, 1)}).status();
  EXPECT_ERROR(pushed, kResourceExhausted, "'t'", address_, "is full", "do not send this write");
  EXPECT_EQ(OutcomeOf(pushed), WriteOutcome::kIncomplete);
  EXPECT_ERROR(bank.Flush(), kResourceExhausted, "is full");
  fs::remove(DiskOf(server) + "/clutter");
  ASSERT_TRUE(server.WaitForOutput("room again"));
  ASSERT_OK(bank.Flush());
  EXPECT_THAT(Read(table, Range(0, 8)), Each(-1));
}

TEST_F(SmallDisk, OnceFullRefusesPushesServesLookupsAndRecoversByADrop) {
  Process server(OnTmpfs(Serve(address_, data_.path(),
                               {"--shards", "2", "--memory", "128MiB", "--log-size", "16MiB"})));
  ASSERT_OK_AND_ASSIGN(const Bank bank, Bank::Connect(address_));
  ASSERT_OK_AND_ASSIGN(const Table kept, bank.CreateTable(CountingSpec("kept")));
  ASSERT_OK_AND_ASSIGN(const Table filler,
                       Bank::Connect(address_)->CreateTable(CountingSpec("filler", 256)));
  ASSERT_OK(kept.Push({Range(0, 8), Floats(8, 1)}));
  Floats values(size_t{2000} * 256);
  std::iota(values.begin(), values.end(), 0.0F);
  absl::Status pushed;
  int64_t rows = 0;
  for (; rows < 400'000; rows += 2000) {
    pushed = filler.Assign({Range(rows, 2000), values}).status();
    if (!pushed.ok()) break;
  }
  ASSERT_GT(rows, 10'000);
  EXPECT_ERROR(pushed, kResourceExhausted, "'filler'", address_, "is full");
  EXPECT_THAT(Read(kept, Range(0, 8)), Each(-1));
  for (int64_t first = 0; first < rows; first += 2000) {
    ASSERT_TRUE(Read(filler, Range(first, 2000)) == values) << first;
  }

  EXPECT_EQ(ScanAll(kept).size(), 8);
  EXPECT_EQ(ScanAll(filler).size(), filler.Describe()->rows_stored);

  ASSERT_OK(bank.DropTable("filler"));
  EXPECT_TRUE(Eventually([&] { return fs::space(DiskOf(server)).available > 60 * kMiB; }))
      << server.err();
  EXPECT_TRUE(Eventually([&] {
    pushed = kept.Push({Range(0, 8), Floats(8, 1)}).status();
    return pushed.ok() || OutcomeOf(pushed) != WriteOutcome::kNotApplied;
  })) << pushed
      << server.err();
  EXPECT_OK(bank.Flush());
  EXPECT_THAT(Read(kept, Range(0, 8)), Each(-2));
}

}  // namespace
}  // namespace rowbank::test
