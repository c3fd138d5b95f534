#include "tests/support/network.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/log.h"
#include "gtest/gtest.h"

namespace rowbank::test {
namespace {

constexpr char kMark[] = "ROWBANK_TEST_OWN_NETWORK";

std::vector<std::string> Words(const std::string& line) { return absl::StrSplit(line, ' '); }

void Ip(const Host& host, const std::string& arguments) {
  Process ip(host.Run({"sh", "-c", "PATH=$PATH:/usr/sbin:/sbin exec ip " + arguments}));
  if (ip.Wait() != 0) LogFatal("ip " + arguments + ": " + ip.err());
}

}  // namespace

std::string Host::NewAddress() const {
  static int port = 7000;
  if (ip.empty()) return FreeAddress();
  return launcher.empty() ? FreeAddress(ip) : absl::StrFormat("%s:%d", ip, ++port);
}

std::vector<std::string> Host::Run(const std::vector<std::string>& command) const {
  std::vector<std::string> whole = launcher;
  whole.insert(whole.end(), command.begin(), command.end());
  return whole;
}

bool HasOwnNetwork() { return std::getenv(kMark) != nullptr; }

std::optional<bool> RerunInOwnNetwork() {
  const Host apart = {.launcher = Words("unshare --net --map-root-user")};
  if (HasOwnNetwork() || Process(apart.Run({"true"})).Wait() != 0) return std::nullopt;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::vector<std::string> command =
      apart.Run({"setpriv", "--pdeathsig=KILL", "env", std::string(kMark) + "=1",
                 std::filesystem::read_symlink("/proc/self/exe"),
                 absl::StrFormat("--gtest_filter=%s.%s", test.test_suite_name(), test.name())});
  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  pid_t pid = 0;
  int status = -1;
  return posix_spawnp(&pid, argv[0], nullptr, nullptr, argv.data(), environ) == 0 &&
         waitpid(pid, &status, 0) == pid && status == 0;
}

Network::Network(int others) : hosts_(1 + others) {
  if (!HasOwnNetwork()) return;
  for (size_t i = 0; i < hosts_.size(); ++i) hosts_[i].ip = absl::StrFormat("10.0.0.%d", i + 1);
  const Host& own = hosts_[0];
  Ip(own, "link set dev lo up");
  Ip(own, "link add name hub address 02:00:00:00:00:01 up type bridge");
  Ip(own, "address add 10.0.0.1/24 dev hub");
  for (int i = 1; i <= others; ++i) {
    Process& holder = *holders_.emplace_back(std::make_unique<Process>(
        std::vector<std::string>{"unshare", "--net", "sh", "-c", "echo made; exec sleep 1d"}));
    if (!holder.WaitForOutput("made")) LogFatal("unshare: " + holder.err());
    Host& host = hosts_[i];
    host.launcher = {"nsenter", absl::StrFormat("--net=/proc/%d/ns/net", holder.pid())};
    Ip(own, absl::StrFormat("link add name port%d master hub up type veth peer name eth0 netns %d",
                            i, holder.pid()));
    Ip(host, "link set dev lo up");
    Ip(host, "link set dev eth0 up");
    Ip(host, absl::StrFormat("address add %s/24 dev eth0", host.ip));
  }
}

// The packets go to a hardware address that nobody has.
void Network::Cut(int from, int to) {
  if (!HasOwnNetwork() || from == to || !cuts_.emplace(from, to).second) return;
  Ip(hosts_[from],
     absl::StrFormat("neighbour replace %s lladdr 02:00:00:00:00:02 nud permanent dev %s",
                     hosts_[to].ip, from == 0 ? "hub" : "eth0"));
}

void Network::Heal() {
  for (const auto& [from, to] : std::exchange(cuts_, {})) {
    Ip(hosts_[from],
       absl::StrFormat("neighbour delete %s dev %s", hosts_[to].ip, from == 0 ? "hub" : "eth0"));
  }
}

}  // namespace rowbank::test
