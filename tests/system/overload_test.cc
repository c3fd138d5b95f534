// Too many clients, and clients that stop in mid-call.
#include <csignal>
#include <deque>
#include <future>
#include <iostream>
#include <latch>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "rowbank/v1/rowbank.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/plain_client.h"
#include "tests/support/range.h"
#include "tests/support/relay.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;

constexpr int kWideDim = 1024;

TEST(Overload, By200ClientsWithTheLargestMessagesStaysWithinAQuarterOverTheBudget) {
  constexpr int kClients = 200;
  constexpr int kBlocks = 50;
  // With 32 bytes for each, as many rows as one plain call may have at this --memory.
  constexpr size_t kRows = (8 << 20) / (sizeof(float) * kWideDim + 32);
  Cluster cluster(1, {"--memory", "512MiB"});
  ASSERT_OK_AND_ASSIGN(const Table table,
                       cluster.Connect().CreateTable(CountingSpec("t", kWideDim)));
  const Floats ones(kRows * kWideDim, 1);
  // The table is larger than the cache, which is full from the start.
  for (int block = 0; block < kBlocks; ++block) {
    ASSERT_OK(table.Push({Range(block * kRows, kRows), ones}));
  }

  auto push = Parse<v1::PushRequest>("tables {table: 't'}");
  auto lookup = Parse<v1::LookupRequest>("tables {table: 't'} as_bytes: true");
  for (const int64_t id : Range(0, kRows)) {
    push.mutable_tables(0)->add_indices(id);
    lookup.mutable_tables(0)->add_ids(id);
  }
  push.mutable_tables(0)->set_values_bytes(ones.data(), sizeof(float) * ones.size());
  std::latch connected(kClients);
  const auto plain_client = [&](int number) {
    const PlainClient plain(cluster.address(), absl::Seconds(240));
    v1::PushRequest own = push;
    own.mutable_write_id()->set_client(std::to_string(number));
    own.mutable_write_id()->set_sequence(1);
    connected.arrive_and_wait();
    // On a busy machine a client may be slow enough to have a call cancelled.
    const auto call = [](const auto& attempt) {
      absl::Status status = attempt();
      for (int i = 0; i < 20 && absl::IsCancelled(status); ++i) status = attempt();
      EXPECT_OK(status);
    };
    call([&] { return plain.Call<v1::WriteResponse>("Push", own).status(); });
    call([&] { return plain.Call<v1::LookupResponse>("Lookup", lookup).status(); });
  };
  const auto library_client = [&](int number) {
    const absl::StatusOr<Table> own = cluster.Connect(0, absl::Seconds(240)).OpenTable("t");
    connected.arrive_and_wait();
    ASSERT_OK(own);
    const Ids ids = Range((1 + number % 45) * kRows, kRows);
    ASSERT_OK(own->Push({ids, ones}));
    EXPECT_LE(Read(*own, Range(ids[0], 400)).back(), -2);
  };
  {
    std::vector<std::jthread> clients(kClients);
    for (int i = 0; i < kClients; ++i) {
      clients[i] = i < 20 ? std::jthread(plain_client, i) : std::jthread(library_client, i);
    }
  }
  EXPECT_THAT(Read(table, {0, kRows - 1}), Each(-21));
  EXPECT_THAT(Read(table, {kRows, 46 * kRows - 1}), Each(-5));
  std::cout << "peak resident memory: " << (cluster.process().PeakMemory() >> 20) << " MiB\n";
  EXPECT_LT(cluster.process().PeakMemory(), 640 << 20);

  lookup.mutable_tables(0)->add_ids(-1);
  EXPECT_ERROR(PlainClient(cluster.address()).Call<v1::LookupResponse>("Lookup", lookup),
               kResourceExhausted, "too large");
}

// The least memory, which admits three calls at once.
class FrozenClients : public testing::Test {
 protected:
  void TearDown() override { ThawAll(); }

  // Starts a call of eight messages, and freezes it once it is under way.
  void Freeze(bool in_push) {
    Relay& relay = relays_.emplace_back(cluster_.address());
    const Table table = *Bank::Connect(relay.address())->OpenTable("t");
    // While the server stands still, all of the messages begin, and none can end.
    cluster_.process().Signal(SIGSTOP);
    relay.FreezeAfter(2000);
    calls_.push_back(std::async(std::launch::async, [this, table, in_push] {
      Floats rows(ids_.size() * kWideDim, 1);
      return in_push ? table.Push({ids_, rows}).status() : table.Lookup(ids_, rows);
    }));
    const auto await_frozen = [&] {
      for (int i = 0; i < 2000 && !relay.is_frozen(); ++i) absl::SleepFor(absl::Milliseconds(5));
      EXPECT_TRUE(relay.is_frozen());
    };
    await_frozen();
    relay.Thaw();
    absl::SleepFor(absl::Milliseconds(300));
    relay.FreezeAfter(100'000);
    cluster_.process().Signal(SIGCONT);
    await_frozen();
  }
  void ThawAll() {
    for (Relay& relay : relays_) relay.Thaw();
    for (auto& call : std::exchange(calls_, {})) EXPECT_OK(call.get());
  }
  // It would take 20 seconds for their connections to be dropped.
  void ExpectOthersToGoOn() {
    for (int i = 0; i < 20; ++i) {
      ASSERT_OK(table_.Push({Ids{-1}, Floats(kWideDim, 1)}, {}, {.timeout = absl::Seconds(12)}));
    }
  }

  Cluster cluster_{1, {"--memory", "128MiB", "--shards", "2"}};
  Table table_ = *cluster_.Connect().CreateTable(CountingSpec("t", kWideDim));
  const Ids ids_ = Range(0, 4000);
  std::deque<Relay> relays_;
  std::vector<std::future<absl::Status>> calls_;
};

TEST_F(FrozenClients, OneInAPushHoldsUpNobodyAndLosesNoCall) {
  Freeze(/*in_push=*/true);
  ExpectOthersToGoOn();
  ThawAll();
  EXPECT_THAT(Read(table_, {0, 3999}), Each(-1));
  EXPECT_THAT(cluster_.process().err(), Not(HasSubstr("cancelling")));
}

TEST_F(FrozenClients, OneInALookupHoldsUpNobody) {
  Freeze(/*in_push=*/false);
  ExpectOthersToGoOn();
}

TEST_F(FrozenClients, ManyHaveTheirCallsCancelledAndLaterApplyThemOnce) {
  for (const bool in_push : {true, false, true}) {
    Freeze(in_push);
    ExpectOthersToGoOn();
  }
  EXPECT_THAT(cluster_.process().err(), HasSubstr("cancelling calls of"));
  ThawAll();
  EXPECT_THAT(Read(table_, {0, 3999}), Each(-2));
}

}  // namespace
}  // namespace rowbank::test
