// A replicated cluster under load meets faults drawn at random. docs/internals/testing.md tells
// more.
#include <algorithm>
#include <iostream>
#include <string>

#include "absl/time/clock.h"
#include "proto/rpcs.h"
#include "rowbank/v1/replication.pb.h"
#include "tests/support/counter.h"
#include "tests/support/knobs.h"
#include "tests/support/plain_client.h"
#include "tests/system/crash_clients.h"
#include "tests/system/nemesis.h"

namespace rowbank::test {
namespace {

constexpr int kServers = Nemesis::kServers;

// Plays each shard's former primary, which asks the followers for a lease. Returns how many it
// asked.
int ExpectFormerPrimariesFenced(const Cluster& cluster) {
  int asked = 0;
  for (int server = 0; server < kServers; ++server) {
    const server::ClusterState state = SavedState(cluster, server);
    v1::RenewRequest request;
    for (int index = 0; index < state.shards_size(); ++index) {
      const server::ShardState& shard = state.shards(index);
      for (int i = 1; i < shard.in_sync_size(); ++i) {
        if (server::AddressOf(state, shard.in_sync(i)) != cluster.address(server)) continue;
        v1::CopyRef& copy = *request.add_copies();
        copy.set_member(shard.in_sync(i));
        copy.set_shard(index);
        copy.set_epoch(shard.epoch() - 1);
        request.add_positions(0);
      }
    }
    const auto reply =
        PlainClient(cluster.address(server))
            .Call<v1::RenewResponse>(static_cast<const char*>(wire::kRenew), request);
    EXPECT_THAT(reply.value_or(v1::RenewResponse()).codes(), testing::Each(testing::Ne(0)))
        << "server " << server << " has granted a lease to a former primary";
    asked += reply.ok() ? reply->codes_size() : 0;
  }
  return asked;
}

TEST(Faults, LoseAndDoubleNothingAndGiveNoStaleRead) {
  if (const std::optional<bool> passed = RerunInOwnNetwork()) {
    ASSERT_TRUE(*passed);
    return;
  }
  if (!HasOwnNetwork()) std::cout << "No partitions: this user may make no network namespace.\n";
  const int64_t seed = Knob("SEED", 1);
  const int64_t wanted = Knob("FAULTS", 17);  // One of each kind.
  int fences = 0;
  Nemesis nemesis(seed);
  Cluster& cluster = nemesis.cluster();
  CrashClients clients(cluster, seed);
  Counter counter(cluster);
  counter.ProbeEachServer(cluster);
  for (int round = 0; nemesis.faults() < wanted && !HasFailure(); ++round) {
    const absl::Duration length = nemesis.Strike();
    const absl::Time end = absl::Now() + length;
    // Once the writer gets through, the readers have a while to find an old value somewhere.
    counter.AwaitProgress(end - absl::Now());
    absl::SleepFor(std::min(end - absl::Now(), absl::Seconds(1)));
    nemesis.Mend();
    EXPECT_TRUE(counter.AwaitProgress() && clients.AwaitProgress()) << "the clients have stopped";
    if (round % 2 != 0) continue;
    nemesis.Settle();
    fences += ExpectFormerPrimariesFenced(cluster);
  }
  clients.Finish();
  counter.Finish();
  ASSERT_FALSE(HasFailure()) << "after " << nemesis.faults() << " faults";
  EXPECT_GT(fences, 0);
  EXPECT_GT(counter.probes(), 0);

  // Whichever server is lost now, its shards' other copies have every update.
  for (int server = 0; server < kServers; ++server) {
    AwaitSettled(cluster, kServers, (server + 1) % kServers);
    EXPECT_EQ(cluster.Terminate(server), 0);
    cluster.Wipe(server);
    cluster.Start(server);
    clients.CheckEverything();
    counter.Check(cluster.Connect());
  }
  ExpectNoDamage(cluster);  // The last server's copies may still be in the making.
  AwaitSettled(cluster, kServers);
  ExpectNoDamage(cluster);
  std::cout << "faults: " << nemesis.faults() << "\ncounted pushes: " << counter.pushes()
            << "\nreads checked for staleness: " << counter.reads() << '\n'
            << clients.Summary();
  for (const auto& [name, count] : nemesis.tally()) std::cout << name << ": " << count << '\n';
}

}  // namespace
}  // namespace rowbank::test
