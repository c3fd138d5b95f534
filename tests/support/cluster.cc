#include "tests/support/cluster.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <utility>

#include "absl/strings/str_join.h"
#include "gtest/gtest.h"

namespace rowbank::test {

Cluster::Cluster(int servers, std::vector<std::string> flags)
    : Cluster(std::vector<Host>(servers), std::move(flags)) {}

Cluster::Cluster(const std::vector<Host>& hosts, std::vector<std::string> flags, Disks disks)
    : flags_(std::move(flags)), disks_(disks) {
  for (const Host& host : hosts) Add(host);
  for (int i = 0; i < size(); ++i) Launch(i);
  for (int i = 0; i < size(); ++i) AwaitServing(i);
}

Cluster::~Cluster() {
  if (!testing::Test::HasFailure()) return;
  for (int i = 0; i < size(); ++i) {
    std::cerr << "Server " << i << " at " << address(i) << ":\n" << earlier_logs_[i];
    if (processes_[i] != nullptr) std::cerr << process(i).err();
  }
}

int Cluster::Add(const Host& host) {
  hosts_.push_back(host);
  addresses_.push_back(host.NewAddress());
  earlier_logs_.emplace_back();
  processes_.emplace_back();
  return size() - 1;
}

void Cluster::Wipe(int server) const { std::filesystem::remove_all(data(server)); }

void Cluster::CopyVolume(int server, const std::string& to) {
  process(server).Signal(SIGSTOP);
  ReplaceTree(to, data(server));
  process(server).Signal(SIGCONT);
}

void Cluster::RestoreVolume(int server, const std::string& from) const {
  ReplaceTree(data(server), from);
}

void Cluster::CutPower(int server) {
  Inject(server, DiskFault::kPowerCut);
  EXPECT_EQ(process(server).Wait(), 128 + SIGKILL);
}

std::vector<std::string> Cluster::Command(int server) const {
  const char* const program = disks_ == Disks::kReal ? "rowbank-server" : "faulty-server";
  std::vector<std::string> command = {ProgramPath(program), "--listen", address(server), "--data",
                                      data(server)};
  if (size() > 1 && std::ranges::count(flags_, "--etcd") == 0) {
    command.insert(command.end(), {"--peers", absl::StrJoin(addresses_, ",")});
  }
  command.insert(command.end(), flags_.begin(), flags_.end());
  return hosts_[server].Run(command);
}

Bank Cluster::Connect(int server, absl::Duration timeout) const {
  absl::StatusOr<Bank> bank =
      Bank::Connect(address(server), {.timeout = timeout}, {.timeout = absl::Seconds(60)});
  if (!bank.ok()) LogFatal(bank.status().ToString());
  return *std::move(bank);
}

void Cluster::Kill(int server) {
  process(server).Signal(SIGKILL);
  EXPECT_EQ(process(server).Wait(), 128 + SIGKILL) << "the server had ended by itself";
}

void Cluster::KillAll() {
  for (int server = 0; server < size(); ++server) process(server).Signal(SIGSTOP);
  for (int server = 0; server < size(); ++server) Kill(server);
}

int Cluster::Terminate(int server) {
  process(server).Signal(SIGTERM);
  return process(server).Wait().value_or(-1);
}

void Cluster::Launch(int server, const std::vector<std::string>& environment) {
  if (processes_[server] != nullptr) {
    std::string& logs = earlier_logs_[server];
    logs += process(server).err() + "(It was started again.)\n";
    logs.erase(0, logs.size() - std::min<size_t>(logs.size(), 20'000));
  }
  processes_[server] = std::make_unique<Process>(Command(server), environment);
}

void Cluster::Start(int server) {
  Launch(server);
  AwaitServing(server);
}

void Cluster::AwaitServing(int server) {
  EXPECT_TRUE(process(server).WaitForOutput("listening on ")) << process(server).err();
}

}  // namespace rowbank::test
