// A replicated cluster under load meets faults drawn at random. docs/replication.md tells more.
#include <algorithm>
#include <csignal>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tests/support/cluster_status.h"
#include "tests/support/counter.h"
#include "tests/support/knobs.h"
#include "tests/system/crash_clients.h"

namespace rowbank::test {
namespace {

constexpr int kServers = 4;
// The hosts: the clients', one for each server, and etcd's.
constexpr int kClientHost = 0;
constexpr int kEtcdHost = kServers + 1;

// A server dies at the Nth time that it passes a point, for a random N up to `passes`.
struct FaultPoint {
  const char* name;
  int passes;
};
constexpr FaultPoint kFaultPoints[] = {
    {"replication.logged", 10},  {"replication.shipped", 10}, {"replication.followed", 30},
    {"replication.claimed", 1},  {"replication.sent", 1},     {"replication.replacing", 1},
    {"replication.attached", 1}, {"replication.released", 1},
};

// Each round may start a move, then has up to three faults at once, and then mends them all.
class Nemesis {
 public:
  explicit Nemesis(uint64_t seed) : random_(seed) { AwaitSettled(cluster_, kServers); }

  Cluster& cluster() { return cluster_; }
  int faults() const { return faults_; }
  const std::map<std::string, int>& tally() const { return tally_; }

  void Strike() {
    const bool is_moving = Draw(3) > 0 && StartMove();
    for (int left = 1 + Draw(3); left > 0; --left) {
      absl::SleepFor(absl::Milliseconds(Draw(is_moving ? 300 : 100)));
      if (deck_.empty()) Shuffle();
      const Fault fault = deck_.back();
      deck_.pop_back();
      const int server = Draw(kServers);
      if (busy_.contains(server)) continue;
      const bool during_move = IsMoving();
      const std::string name = (this->*fault)(server);
      std::cout << absl::FormatTime("%H:%M:%E3S", absl::Now(), absl::UTCTimeZone()) << " fault "
                << ++faults_ << ", server " << server << ": " << name << '\n'
                << std::flush;
      ++tally_[name];
      if (during_move) ++tally_["(of them all, with copies to move)"];
    }
  }

  void Mend() {
    network_.Heal();
    etcd_.Start();
    for (const std::function<void()>& mend : std::exchange(mends_, {})) mend();
    busy_.clear();
  }

  // How long the faults last: too short to be noticed, just so, or until the cluster has coped.
  absl::Duration DrawLength() {
    return absl::Milliseconds(std::array{Draw(500), 1500 + Draw(1500), 5000, 5000}[Draw(4)]);
  }

 private:
  using Fault = std::string (Nemesis::*)(int);

  int Draw(int below) { return static_cast<int>(random_() % below); }
  static int HostOf(int server) { return server + 1; }
  std::vector<Host> ServerHosts() const {
    std::vector<Host> hosts(kServers);
    for (int server = 0; server < kServers; ++server) hosts[server] = network_.host(HostOf(server));
    return hosts;
  }

  // Each kind has its turn before any has another.
  void Shuffle() {
    deck_ = {&Nemesis::Kill,  &Nemesis::Wipe,      &Nemesis::KillAtPoint, &Nemesis::KillAtPoint,
             &Nemesis::Pause, &Nemesis::Terminate, &Nemesis::KillEtcd};
    if (HasOwnNetwork()) {
      deck_.insert(deck_.end(), {&Nemesis::Isolate, &Nemesis::Isolate, &Nemesis::CutLink});
    }
    std::ranges::shuffle(deck_, random_);
  }

  // By what a server that nothing has been done to says.
  absl::StatusOr<v1::ClusterStatus> Status() {
    int asked = 0;
    while (asked + 1 < kServers && busy_.contains(asked)) ++asked;
    return AskStatus(cluster_, asked);
  }
  bool IsMoving() {
    if (!busy_.empty()) return was_moving_;  // Asking would take a while now.
    return was_moving_ = Status().value_or(v1::ClusterStatus()).moves() > 0;
  }

  bool StartMove() {
    const int asked = Draw(kServers);
    if (Draw(4) == 0) return Rebalance(cluster_, 2 + Draw(2), asked).ok();
    const int next = Draw(kServers);
    Drain(cluster_, std::exchange(drained_, next), /*cancel=*/true, asked).IgnoreError();
    return Drain(cluster_, drained_, /*cancel=*/false, asked).ok();
  }

  std::string Kill(int server) {
    busy_.insert(server);
    cluster_.Kill(server);
    mends_.emplace_back([this, server] { cluster_.Start(server); });
    return "kill";
  }

  std::string Terminate(int server) {
    busy_.insert(server);
    cluster_.process(server).Signal(SIGTERM);
    mends_.emplace_back([this, server] {
      EXPECT_EQ(cluster_.process(server).Wait(), 0);
      cluster_.Start(server);
    });
    return "SIGTERM";
  }

  // No number of copies outlives the loss of the last one that is in sync.
  std::string Wipe(int server) {
    Kill(server);
    if (wiped_ >= 0 && !IsForgotten(wiped_)) return "kill";
    absl::SleepFor(absl::Milliseconds(500));  // For its last word to etcd to have reached all.
    const absl::StatusOr<v1::ClusterStatus> status = Status();
    const auto has_another = [&](const v1::ClusterStatus::Shard& shard) {
      return std::ranges::any_of(shard.copies(), [&](const v1::ClusterStatus::Copy& copy) {
        return copy.in_sync() && copy.server() != cluster_.address(server);
      });
    };
    if (!status.ok() || !status->etcd_error().empty() ||
        !std::ranges::all_of(status->shards(), has_another)) {
      return "kill";
    }
    cluster_.Wipe(wiped_ = server);
    return "kill, and wipe the disk";
  }
  // Whether the cluster counts on no copy that this server had before it was wiped.
  bool IsForgotten(int server) {
    const absl::StatusOr<v1::ClusterStatus> status = Status();
    return status.ok() && !busy_.contains(server) &&
           std::ranges::count(status->servers(), cluster_.address(server),
                              &v1::ClusterStatus::Server::address) == 1;
  }

  std::string KillAtPoint(int server) {
    const FaultPoint point = kFaultPoints[next_point_++ % std::size(kFaultPoints)];
    busy_.insert(server);
    cluster_.Kill(server);
    cluster_.Launch(server, {absl::StrFormat("ROWBANK_TEST_KILL_AT=%s:%d", point.name,
                                             1 + Draw(point.passes))});
    mends_.emplace_back([this, server, point] {
      Process& process = cluster_.process(server);
      process.Signal(SIGKILL);
      EXPECT_EQ(process.Wait(), 128 + SIGKILL) << "the server ended by itself";
      if (process.WaitForOutput("dying at the kill point")) {
        ++tally_[absl::StrFormat("(of them, died at %s)", point.name)];
      }
      cluster_.Start(server);
    });
    return "kill, and again as it returns";
  }

  std::string Pause(int server) {
    busy_.insert(server);
    cluster_.process(server).Signal(SIGSTOP);
    mends_.emplace_back([this, server] { cluster_.process(server).Signal(SIGCONT); });
    return "SIGSTOP";
  }

  // Clients that can still reach it are the ones at risk of a stale read.
  std::string Isolate(int server) {
    busy_.insert(server);
    const bool from_clients = Draw(4) == 0;
    for (int host = from_clients ? kClientHost : HostOf(0); host <= kEtcdHost; ++host) {
      network_.Cut(HostOf(server), host);
      network_.Cut(host, HostOf(server));
    }
    return from_clients ? "cut off from all" : "cut off from all but the clients";
  }

  std::string CutLink(int server) {
    busy_.insert(server);
    const int other = Draw(2) == 0 ? kEtcdHost : HostOf((server + 1 + Draw(3)) % kServers);
    network_.Cut(HostOf(server), other);
    return other == kEtcdHost ? "cut off from etcd" : "cut off from one server";
  }

  std::string KillEtcd(int /*server*/) {
    const bool all = Draw(2) == 0;
    const int one = Draw(etcd_.size());
    for (int member = 0; member < etcd_.size(); ++member) {
      if (all || member == one) etcd_.Kill(member);
    }
    return all ? "restart all of etcd" : "restart a member of etcd";
  }

  std::mt19937_64 random_;
  Network network_{kServers + 1};
  EtcdCluster etcd_{3, network_.host(kEtcdHost)};
  // The log is short, so that some copies catch up from it and others need the files.
  Cluster cluster_{ServerHosts(), EtcdFlags(etcd_, {"--insecure", "--shards=4", "--log-size=2MiB",
                                                    "--rebuild-after=2s"})};
  std::vector<Fault> deck_;
  std::set<int> busy_;  // The servers that have a fault in this round.
  std::vector<std::function<void()>> mends_;
  int drained_ = 0;
  int wiped_ = -1;
  bool was_moving_ = false;
  size_t next_point_ = 0;
  int faults_ = 0;
  std::map<std::string, int> tally_;
};

TEST(Faults, LoseAndDoubleNothingAndGiveNoStaleRead) {
  if (const std::optional<bool> passed = RerunInOwnNetwork()) {
    ASSERT_TRUE(*passed);
    return;
  }
  if (!HasOwnNetwork()) std::cout << "No partitions: this user may make no network namespace.\n";
  const int64_t seed = Knob("SEED", 1);
  const int64_t wanted = Knob("FAULTS", 10);
  Nemesis nemesis(seed);
  Cluster& cluster = nemesis.cluster();
  CrashClients clients(cluster, seed);
  Counter counter(cluster);
  counter.ProbeEachServer(cluster);
  for (int round = 0; nemesis.faults() < wanted && !HasFailure(); ++round) {
    nemesis.Strike();
    const absl::Time end = absl::Now() + nemesis.DrawLength();
    // Once the writer gets through, the readers have a while to find an old value somewhere.
    counter.AwaitProgress(end - absl::Now());
    absl::SleepFor(std::min(end - absl::Now(), absl::Seconds(1)));
    nemesis.Mend();
    EXPECT_TRUE(counter.AwaitProgress() && clients.AwaitProgress()) << "the clients have stopped";
    if (round % 2 == 0) AwaitSettled(cluster, kServers);
  }
  clients.Finish();
  counter.Finish();
  ASSERT_FALSE(HasFailure()) << "after " << nemesis.faults() << " faults";

  // Whichever server is lost now, its shards' other copies have every update.
  for (int server = 0; server < kServers; ++server) {
    AwaitSettled(cluster, kServers, (server + 1) % kServers);
    EXPECT_EQ(cluster.Terminate(server), 0);
    cluster.Wipe(server);
    cluster.Start(server);
    clients.CheckEverything();
    counter.Check(cluster.Connect());
  }
  const auto expect_no_damage = [&] {
    Process verify({ProgramPath("rowbank"), "verify", "--server", cluster.address()});
    EXPECT_EQ(verify.Wait(), 0) << verify.out() << verify.err();
  };
  expect_no_damage();  // The last server's copies may still be in the making.
  AwaitSettled(cluster, kServers);
  expect_no_damage();
  std::cout << "faults: " << nemesis.faults() << "\ncounted pushes: " << counter.pushes()
            << "\nreads checked for staleness: " << counter.reads() << '\n'
            << clients.Summary();
  for (const auto& [name, count] : nemesis.tally()) std::cout << name << ": " << count << '\n';
}

}  // namespace
}  // namespace rowbank::test
