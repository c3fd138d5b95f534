#include "tests/system/nemesis.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "tests/support/eventually.h"

namespace rowbank::test {
namespace {

// The hosts: the clients', one for each server, and etcd's.
constexpr int kClientHost = 0;
constexpr int kEtcdHost = Nemesis::kServers + 1;
int HostOf(int server) { return server + 1; }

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

}  // namespace

// The log is short, so that some copies catch up from it and others need the files. The budget
// is large, so that the writes that are stuck in a primary that is cut off leave room for reads.
Nemesis::Nemesis(uint64_t seed)
    : random_(seed),
      network_(kServers + 1),
      etcd_(3, network_.host(kEtcdHost)),
      cluster_(ServerHosts(),
               EtcdFlags(etcd_, {"--insecure", "--memory=2GiB", "--shards=4", "--log-size=2MiB",
                                 "--rebuild-after=2s"}),
               Cluster::Disks::kFaulty) {
  Settle();
}

std::vector<Host> Nemesis::ServerHosts() const {
  std::vector<Host> hosts(kServers);
  for (int server = 0; server < kServers; ++server) hosts[server] = network_.host(HostOf(server));
  return hosts;
}

absl::Duration Nemesis::Strike() {
  // However short the run, it has a primary that goes on answering clients after it is replaced.
  if (faults_ == 0 && HasOwnNetwork()) {
    const int server = PrimaryOf(cluster_, Status().value(), 0);
    CutOff(server, /*from_clients=*/false);
    Count(server, "cut off from all but the clients");
    return absl::Seconds(30);
  }
  const bool is_moving = Draw(3) > 0 && StartMove();
  for (int left = 1 + Draw(3); left > 0; --left) {
    absl::SleepFor(absl::Milliseconds(Draw(is_moving ? 300 : 100)));
    const int server = Draw(kServers);
    if (busy_.contains(server)) continue;
    if (deck_.empty()) Shuffle();
    const Fault fault = deck_.back();
    deck_.pop_back();
    if (IsMoving()) ++tally_["(of them all, with copies to move)"];
    Count(server, (this->*fault)(server));
  }
  // Too short to be noticed, just so, or until the cluster has coped.
  const int length = std::array{Draw(500), 1500 + Draw(1500), 5000, 5000}[Draw(4)];
  return std::max(absl::Milliseconds(length), std::exchange(least_length_, {}));
}

void Nemesis::Count(int server, const std::string& name) {
  std::cout << absl::FormatTime("%H:%M:%E3S", absl::Now(), absl::UTCTimeZone()) << " fault "
            << ++faults_ << ", server " << server << ": " << name << '\n'
            << std::flush;
  ++tally_[name];
}

void Nemesis::Mend() {
  network_.Heal();
  etcd_.Start();
  std::ranges::shuffle(mends_, random_);
  for (const std::function<void()>& mend : std::exchange(mends_, {})) mend();
  busy_.clear();
  if (has_lost_data_) {
    PromoteIfStuck();
    Settle();
  }
}

void Nemesis::Settle() {
  AwaitSettled(cluster_, kServers);
  for (int server = 0; server < kServers && !testing::Test::HasFailure(); ++server) {
    EXPECT_TRUE(Eventually([&] { return IsReady(cluster_, server); }))
        << "server " << server << " does not become ready";
  }
  has_lost_data_ = false;
  // Some are of a moment ago, and some of many faults ago.
  for (int server = 0; server < kServers; ++server) {
    const std::string copy = backups_ / std::to_string(server);
    if (!std::filesystem::exists(copy) || Draw(4) == 0) cluster_.CopyVolume(server, copy);
  }
  if (!std::filesystem::exists(backups_ / "etcd") || Draw(6) == 0) etcd_.Backup(backups_ / "etcd");
}

// If the wiped server was the last to be found down, it was left as a shard's only copy in sync.
// It had no write that the others lack, which only this operator can know.
void Nemesis::PromoteIfStuck() {
  const auto is_up = [](const v1::ClusterStatus::Server& server) {
    return server.up() && server.error().empty();
  };
  const v1::ClusterStatus status = AwaitStatus(cluster_, 0, [&](const v1::ClusterStatus& now) {
    return now.etcd_error().empty() && std::ranges::count_if(now.servers(), is_up) == kServers;
  });
  const auto is_only_on_a_lost_disk = [&](const server::ShardState& shard,
                                          const server::ClusterState& state) {
    return shard.in_sync_size() == 1 && server::FindMember(state, shard.in_sync(0))->replaced();
  };
  server::ClusterState state;
  Eventually([&] { return (state = SavedState(cluster_, 0)).version() >= status.version(); });
  if (std::ranges::none_of(state.shards(), [&](const auto& shard) {
        return is_only_on_a_lost_disk(shard, state);
      })) {
    return;
  }
  std::cout << Cli(cluster_, 0, {"cluster", "promote", "--yes"});
  ++tally_["(of the wipes, those that needed a promotion)"];
}

// Each kind has its turn before any has another.
void Nemesis::Shuffle() {
  deck_ = {&Nemesis::Kill,        &Nemesis::Wipe,        &Nemesis::RestoreVolume,
           &Nemesis::KillAtPoint, &Nemesis::KillAtPoint, &Nemesis::Pause,
           &Nemesis::Terminate,   &Nemesis::HangDisk,    &Nemesis::FillDisk,
           &Nemesis::CutPower,    &Nemesis::CutAllPower, &Nemesis::KillEtcd,
           &Nemesis::RollEtcdBack};
  if (HasOwnNetwork()) {
    deck_.insert(deck_.end(), {&Nemesis::Isolate, &Nemesis::Isolate, &Nemesis::CutLink});
  }
  std::ranges::shuffle(deck_, random_);
}

absl::StatusOr<v1::ClusterStatus> Nemesis::Status() {
  int asked = 0;
  while (asked + 1 < kServers && busy_.contains(asked)) ++asked;
  return AskStatus(cluster_, asked);
}

bool Nemesis::IsMoving() {
  if (!busy_.empty()) return was_moving_;  // Asking would take a while now.
  return was_moving_ = Status().value_or(v1::ClusterStatus()).moves() > 0;
}

bool Nemesis::StartMove() {
  const int asked = Draw(kServers);
  if (Draw(4) == 0) return Rebalance(cluster_, 2 + Draw(2), asked).ok();
  const int next = Draw(kServers);
  Drain(cluster_, std::exchange(drained_, next), /*cancel=*/true, asked).IgnoreError();
  return Drain(cluster_, drained_, /*cancel=*/false, asked).ok();
}

std::string Nemesis::Kill(int server) {
  busy_.insert(server);
  cluster_.Kill(server);
  mends_.emplace_back([this, server] { cluster_.Start(server); });
  return "kill";
}

std::string Nemesis::Terminate(int server) {
  busy_.insert(server);
  cluster_.process(server).Signal(SIGTERM);
  mends_.emplace_back([this, server] {
    EXPECT_EQ(cluster_.process(server).Wait(), 0);
    cluster_.Start(server);
  });
  return "SIGTERM";
}

// No number of copies outlives the loss of the last one that is in sync.
bool Nemesis::KillAndCheckSpare(int server) {
  Kill(server);
  if (has_lost_data_) return false;
  absl::SleepFor(absl::Milliseconds(500));  // For its last word to etcd to have reached all.
  const absl::StatusOr<v1::ClusterStatus> status = Status();
  const auto has_another = [&](const v1::ClusterStatus::Shard& shard) {
    return std::ranges::any_of(shard.copies(), [&](const v1::ClusterStatus::Copy& copy) {
      return copy.in_sync() && copy.server() != cluster_.address(server);
    });
  };
  return has_lost_data_ = status.ok() && status->etcd_error().empty() &&
                          std::ranges::all_of(status->shards(), has_another);
}

std::string Nemesis::Wipe(int server) {
  if (!KillAndCheckSpare(server)) return "kill";
  cluster_.Wipe(server);
  std::filesystem::remove_all(backups_ / std::to_string(server));
  return "kill, and wipe the disk";
}

std::string Nemesis::RestoreVolume(int server) {
  if (!KillAndCheckSpare(server)) return "kill";
  cluster_.RestoreVolume(server, backups_ / std::to_string(server));
  return "kill, and restore an old copy of the volume";
}

std::string Nemesis::KillAtPoint(int server) {
  const FaultPoint point = kFaultPoints[next_point_++ % std::size(kFaultPoints)];
  busy_.insert(server);
  cluster_.Kill(server);
  cluster_.Launch(
      server, {absl::StrFormat("ROWBANK_TEST_KILL_AT=%s:%d", point.name, 1 + Draw(point.passes))});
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

std::string Nemesis::Pause(int server) {
  busy_.insert(server);
  cluster_.process(server).Signal(SIGSTOP);
  mends_.emplace_back([this, server] { cluster_.process(server).Signal(SIGCONT); });
  return "SIGSTOP";
}

// Clients that can still reach it are the ones at risk of a stale read.
void Nemesis::CutOff(int server, bool from_clients) {
  busy_.insert(server);
  for (int host = from_clients ? kClientHost : HostOf(0); host <= kEtcdHost; ++host) {
    network_.Cut(HostOf(server), host);
    network_.Cut(host, HostOf(server));
  }
}

std::string Nemesis::Isolate(int server) {
  const bool from_clients = Draw(4) == 0;
  CutOff(server, from_clients);
  return from_clients ? "cut off from all" : "cut off from all but the clients";
}

std::string Nemesis::CutLink(int server) {
  busy_.insert(server);
  const int other = Draw(2) == 0 ? kEtcdHost : HostOf((server + 1 + Draw(3)) % kServers);
  network_.Cut(HostOf(server), other);
  return other == kEtcdHost ? "cut off from etcd" : "cut off from one server";
}

std::string Nemesis::HangDisk(int server) {
  busy_.insert(server);
  cluster_.Inject(server, DiskFault::kHang);
  mends_.emplace_back([this, server] { cluster_.Inject(server, DiskFault::kMend); });
  if (Draw(2) == 0) least_length_ = absl::Seconds(11);  // Long enough for a failover.
  return "hang the disk";
}

std::string Nemesis::FillDisk(int server) {
  busy_.insert(server);
  cluster_.Inject(server, Draw(2) == 0 ? DiskFault::kFill : DiskFault::kKeepFull);
  mends_.emplace_back([this, server] { cluster_.Inject(server, DiskFault::kMend); });
  return "fill the disk";
}

std::string Nemesis::CutPower(int server) {
  busy_.insert(server);
  cluster_.CutPower(server);
  mends_.emplace_back([this, server] { cluster_.Start(server); });
  return "cut the power";
}

std::string Nemesis::CutAllPower(int /*server*/) {
  std::vector<int> others;
  for (int server = 0; server < kServers; ++server) {
    if (!busy_.contains(server)) others.push_back(server);
  }
  for (const int server : others) cluster_.Inject(server, DiskFault::kHang);
  for (const int server : others) CutPower(server);
  return "cut the power of all servers that have no other fault";
}

std::string Nemesis::KillEtcd(int /*server*/) {
  const bool all = Draw(2) == 0;
  const int one = Draw(etcd_.size());
  for (int member = 0; member < etcd_.size(); ++member) {
    if (all || member == one) etcd_.Kill(member);
  }
  return all ? "restart all of etcd" : "restart a member of etcd";
}

// With an old volume as well, nothing that is running might know of the later writes.
std::string Nemesis::RollEtcdBack(int server) {
  if (std::exchange(has_lost_data_, true)) return KillEtcd(server);
  etcd_.Restore(backups_ / "etcd");
  if (Draw(2) == 0) etcd_.Start();
  return "restore an old copy of etcd";
}

}  // namespace rowbank::test
