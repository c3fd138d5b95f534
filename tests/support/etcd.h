// A real etcd for tests.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tests/support/network.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace rowbank::test {

class EtcdCluster {
 public:
  // Starts the members, and waits until they serve. With `tls_flags`, clients need TLS.
  explicit EtcdCluster(int members = 1, Host host = {}, std::vector<std::string> tls_flags = {});

  int size() const { return static_cast<int>(clients_.size()); }
  // For --etcd.
  std::string endpoints() const;

  void Kill(int member = 0) { processes_[member] = nullptr; }
  // Kills them all, and deletes what they had stored.
  void Wipe();
  // Copies all members' directories as of one moment. All must be running.
  void Backup(const std::string& to);
  // Kills them all, and puts such a copy back.
  void Restore(const std::string& from);
  // Starts those that are not running, and waits until they serve.
  void Start();

 private:
  const Host host_;
  const std::vector<std::string> tls_flags_;
  TempDir directory_;
  std::vector<std::string> clients_;
  std::vector<std::string> peers_;
  std::vector<std::unique_ptr<Process>> processes_;
};

}  // namespace rowbank::test
