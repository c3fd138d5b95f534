#include "tests/support/cluster.h"

#include <csignal>
#include <iostream>
#include <utility>

#include "absl/strings/str_join.h"
#include "gtest/gtest.h"

namespace rowbank::test {

Cluster::Cluster(int servers, std::vector<std::string> flags)
    : flags_(std::move(flags)), processes_(servers) {
  for (int i = 0; i < servers; ++i) addresses_.push_back(FreeAddress());
  for (int i = 0; i < servers; ++i) Launch(i);
  for (int i = 0; i < servers; ++i) AwaitServing(i);
}

Cluster::~Cluster() {
  if (!testing::Test::HasFailure()) return;
  for (int i = 0; i < size(); ++i) std::cerr << "Server " << i << ":\n" << process(i).err();
}

std::vector<std::string> Cluster::Command(int server) const {
  std::vector<std::string> command = {ProgramPath("rowbank-server"), "--listen", address(server),
                                      "--data", data(server)};
  if (size() > 1) command.insert(command.end(), {"--peers", absl::StrJoin(addresses_, ",")});
  command.insert(command.end(), flags_.begin(), flags_.end());
  return command;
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

int Cluster::Terminate(int server) {
  process(server).Signal(SIGTERM);
  return process(server).Wait().value_or(-1);
}

void Cluster::Launch(int server, const std::vector<std::string>& environment) {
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
