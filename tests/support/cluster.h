// Real servers for tests.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "rowbank/bank.h"
#include "tests/support/disk_signals.h"
#include "tests/support/network.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace rowbank::test {

// Some rowbank-server processes on loopback, each with a temporary directory: a lone one, or
// several with --peers, unless the flags have --etcd. If the test fails, their logs are shown.
class Cluster {
 public:
  // Faulty disks obey Inject and CutPower.
  enum class Disks : uint8_t { kReal, kFaulty };

  // Starts them all with `flags`, and waits until they serve.
  explicit Cluster(int servers = 1, std::vector<std::string> flags = {});
  Cluster(const std::vector<Host>& hosts, std::vector<std::string> flags,
          Disks disks = Disks::kReal);
  ~Cluster();

  int size() const { return static_cast<int>(addresses_.size()); }
  const std::string& address(int server = 0) const { return addresses_[server]; }
  std::string data(int server = 0) const { return directory_ / std::to_string(server); }
  Process& process(int server = 0) { return *processes_[server]; }
  // How that server is started.
  std::vector<std::string> Command(int server = 0) const;

  // Aborts the test if it cannot connect.
  Bank Connect(int server = 0, absl::Duration timeout = absl::Seconds(60)) const;

  // Sets the flags of the servers that start from now on.
  void SetFlags(std::vector<std::string> flags) { flags_ = std::move(flags); }

  void Kill(int server = 0);
  // No server sees another die. All must be running.
  void KillAll();
  // Sends SIGTERM, and returns the exit status.
  int Terminate(int server = 0);
  // Starts a server that is not running, and returns at once.
  void Launch(int server = 0, const std::vector<std::string>& environment = {});
  // Starts a server that is not running, and waits until it serves.
  void Start(int server = 0);
  // Makes room for one more server, and returns its number. It is not started.
  int Add(const Host& host = {});
  // Deletes the directory of a server that is not running.
  void Wipe(int server) const;
  // Copies a running server's directory as of one moment, as a snapshot of its volume would.
  void CopyVolume(int server, const std::string& to);
  // Replaces the directory of a server that is not running with a copy of `from`.
  void RestoreVolume(int server, const std::string& from) const;

  void Inject(int server, DiskFault fault) { process(server).Signal(SignalFor(fault)); }
  // Waits until the server has died of it.
  void CutPower(int server);

 private:
  void AwaitServing(int server);

  std::vector<std::string> flags_;
  const Disks disks_;
  TempDir directory_;
  std::vector<Host> hosts_;
  std::vector<std::string> addresses_;
  std::vector<std::string> earlier_logs_;  // Only their last lines.
  std::vector<std::unique_ptr<Process>> processes_;
};

}  // namespace rowbank::test
