// The cluster of the fault test, and what is done to it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tests/support/cluster_status.h"

namespace rowbank::test {

// Each round may start a move, then has up to three faults at once, and then mends them all. It
// never destroys the last copy of an acknowledged write.
class Nemesis {
 public:
  static constexpr int kServers = 4;

  explicit Nemesis(uint64_t seed);

  Cluster& cluster() { return cluster_; }
  int faults() const { return faults_; }
  const std::map<std::string, int>& tally() const { return tally_; }

  // Begins a round, and returns how long its faults are to last at most.
  absl::Duration Strike();
  void Mend();
  // Waits until nothing is left to move and every server is ready, and may then take backups.
  void Settle();

 private:
  using Fault = std::string (Nemesis::*)(int);

  int Draw(int below) { return static_cast<int>(random_() % below); }
  std::vector<Host> ServerHosts() const;
  void Shuffle();
  void Count(int server, const std::string& name);
  // By what a server that nothing has been done to says.
  absl::StatusOr<v1::ClusterStatus> Status();
  bool IsMoving();
  bool StartMove();
  // Kills the server, and returns whether what is on its disk may be destroyed.
  bool KillAndCheckSpare(int server);
  void PromoteIfStuck();
  void CutOff(int server, bool from_clients);

  // The faults. Each returns its name.
  std::string Kill(int server);
  std::string Terminate(int server);
  std::string Wipe(int server);
  std::string RestoreVolume(int server);
  std::string KillAtPoint(int server);
  std::string Pause(int server);
  std::string Isolate(int server);
  std::string CutLink(int server);
  std::string HangDisk(int server);
  std::string FillDisk(int server);
  std::string CutPower(int server);
  std::string CutAllPower(int server);
  std::string KillEtcd(int server);
  std::string RollEtcdBack(int server);

  std::mt19937_64 random_;
  Network network_;
  EtcdCluster etcd_;
  Cluster cluster_;
  TempDir backups_;
  std::vector<Fault> deck_;
  std::set<int> busy_;  // The servers that have a fault in this round.
  std::vector<std::function<void()>> mends_;
  absl::Duration least_length_;  // Of this round.
  // A disk has been wiped or restored, or etcd rolled back, since the cluster was last settled.
  bool has_lost_data_ = false;
  int drained_ = 0;
  bool was_moving_ = false;
  size_t next_point_ = 0;
  int faults_ = 0;
  std::map<std::string, int> tally_;
};

}  // namespace rowbank::test
