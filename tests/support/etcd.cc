#include "tests/support/etcd.h"

#include <csignal>
#include <filesystem>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/log.h"

namespace rowbank::test {

EtcdCluster::EtcdCluster(int members, Host host, std::vector<std::string> tls_flags)
    : host_(std::move(host)), tls_flags_(std::move(tls_flags)), processes_(members) {
  for (int i = 0; i < members; ++i) {
    clients_.push_back(host_.NewAddress());
    peers_.push_back("http://" + host_.NewAddress());
  }
  Start();
}

std::string EtcdCluster::endpoints() const { return absl::StrJoin(clients_, ","); }

void EtcdCluster::Wipe() {
  for (int i = 0; i < size(); ++i) {
    Kill(i);
    std::filesystem::remove_all(directory_ / std::to_string(i));
  }
}

void EtcdCluster::Backup(const std::string& to) {
  for (const std::unique_ptr<Process>& process : processes_) process->Signal(SIGSTOP);
  ReplaceTree(to, directory_.path());
  for (const std::unique_ptr<Process>& process : processes_) process->Signal(SIGCONT);
}

void EtcdCluster::Restore(const std::string& from) {
  for (int i = 0; i < size(); ++i) Kill(i);
  ReplaceTree(directory_.path(), from);
}

void EtcdCluster::Start() {
  std::vector<std::string> all(size());
  for (int i = 0; i < size(); ++i) all[i] = absl::StrFormat("%d=%s", i, peers_[i]);
  for (int i = 0; i < size(); ++i) {
    if (processes_[i] != nullptr) continue;
    const std::string url = (tls_flags_.empty() ? "http://" : "https://") + clients_[i];
    std::vector<std::string> command = {"etcd",
                                        "--name=" + std::to_string(i),
                                        "--data-dir=" + directory_ / std::to_string(i),
                                        "--listen-client-urls=" + url,
                                        "--advertise-client-urls=" + url,
                                        "--listen-peer-urls=" + peers_[i],
                                        "--initial-advertise-peer-urls=" + peers_[i],
                                        "--initial-cluster=" + absl::StrJoin(all, ",")};
    command.insert(command.end(), tls_flags_.begin(), tls_flags_.end());
    processes_[i] = std::make_unique<Process>(host_.Run(command));
  }
  for (const std::unique_ptr<Process>& process : processes_) {
    if (process->WaitForOutput("ready to serve client requests")) continue;
    LogFatal("etcd, of the package etcd-server, did not start: " + process->err());
  }
}

}  // namespace rowbank::test
