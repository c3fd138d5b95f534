// Connections are made again by themselves once open files, or a name, are back.
#include <arpa/inet.h>
#include <poll.h>
#include <sys/resource.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/support/authority.h"
#include "tests/support/cluster.h"
#include "tests/support/etcd.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"
#include "tests/support/sockets.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using testing::HasSubstr;

// A server that may open 512 files.
class TooManyConnections : public testing::Test {
 protected:
  void LimitFiles(rlim_t files) {
    const rlimit limit = {files, 512};
    ASSERT_EQ(prlimit(cluster_.process().pid(), RLIMIT_NOFILE, &limit, nullptr), 0);
  }
  bool AwaitWarningAbout(const std::string& address) {
    return cluster_.process().WaitForOutput(
        "new connections to " + address + " have to wait: Too many open files", absl::Seconds(20));
  }
  bool HasTroubles(int count) const {
    return HttpGet(ConnectTo(http_), "/metrics")
               .find(absl::StrFormat("rowbank_troubles{kind=\"file_limit\"} %d", count)) !=
           std::string::npos;
  }

  const std::string http_ = FreeAddress();
  Cluster cluster_{1, {"--http", http_, "--shards=2", "--memory=128MiB"}};
};

TEST_F(TooManyConnections, WaitWithoutTakingTheFilesThatTheShardsNeed) {
  const Bank bank = cluster_.Connect();
  const Table table = *bank.CreateTable(CountingSpec("t"));
  LimitFiles(512);
  std::vector<File> burst;
  burst.reserve(600);
  for (int i = 0; i < 600; ++i) burst.push_back(ConnectTo(cluster_.address()));
  EXPECT_TRUE(AwaitWarningAbout(cluster_.address()));
  EXPECT_TRUE(HasTroubles(1));
  EXPECT_OK(table.Push({Ids{1, 2, 3}, Floats(3, 1)}));
  EXPECT_OK(bank.CreateSnapshot("opens new files"));
  burst.clear();
  ASSERT_OK(Bank::Connect(cluster_.address(), {.timeout = absl::Seconds(20)}));
  EXPECT_TRUE(Eventually([&] { return HasTroubles(0); }));
}

TEST_F(TooManyConnections, AreServedOnBothPortsOnceFilesCanBeOpenedAgain) {
  LimitFiles(3);
  const File to_grpc = ConnectTo(cluster_.address());
  const File to_http = ConnectTo(http_);
  EXPECT_TRUE(AwaitWarningAbout(cluster_.address()));
  EXPECT_TRUE(AwaitWarningAbout(http_));
  LimitFiles(512);
  EXPECT_THAT(HttpGet(to_http, "/metrics"), HasSubstr("200 OK"));
  ASSERT_OK(Bank::Connect(cluster_.address(), {.timeout = absl::Seconds(20)}));
  EXPECT_TRUE(Eventually([&] { return HasTroubles(0); }));
}

// A DNS server on loopback, for which gone.test is 127.0.0.1 only after it has been asked for
// seven times. gRPC's own backoff would put the eighth question more than 30 seconds after the
// first.
class ReturningName {
 public:
  ReturningName() {
    const sockaddr_in address = {AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}};
    if (bind(socket_.fd(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
      LogFatal("cannot listen for DNS");
    }
    thread_ = std::jthread([this](const std::stop_token& stop) {
      for (pollfd polled = {socket_.fd(), POLLIN, 0}; !stop.stop_requested();) {
        if (poll(&polled, 1, 50) > 0) Answer();
      }
    });
  }

  // For a process that asks this server.
  Host host() const {
    return {.launcher = {"unshare", "--mount", "sh", "-c",
                         R"(mount --bind "$0" /etc/resolv.conf && exec "$@")", configuration_}};
  }
  bool has_returned() const { return questions_ > kFailures; }

 private:
  static constexpr int kFailures = 7;

  void Answer() {
    using std::string_literals::operator""s;
    constexpr size_t kHeaderBytes = 12;
    std::array<char, 512> query = {};
    sockaddr_in peer = {};
    socklen_t size = sizeof(peer);
    recvfrom(socket_.fd(), query.data(), query.size() - 8, 0, reinterpret_cast<sockaddr*>(&peer),
             &size);
    const std::string name = &query[kHeaderBytes];
    const std::string question(&query[kHeaderBytes], name.size() + 5);
    const bool is_ours = name == "\4gone\4test";
    const bool asks_ipv4 = question.ends_with("\0\1\0\1"s);
    if (is_ours && asks_ipv4) ++questions_;
    const bool exists = is_ours && has_returned();
    std::string reply = std::string(query.data(), 2) + (exists ? "\x81\x80" : "\x81\x83") +
                        "\0\1\0"s + (exists && asks_ipv4 ? '\1' : '\0') + "\0\0\0\0"s + question;
    if (exists && asks_ipv4) reply += "\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1"s;
    sendto(socket_.fd(), reply.data(), reply.size(), 0, reinterpret_cast<sockaddr*>(&peer), size);
  }

  const TempDir files_;
  const std::string configuration_ = Replace(files_ / "resolv.conf", "nameserver 127.0.0.1\n");
  const File socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "DNS"};
  std::atomic<int> questions_ = 0;
  std::jthread thread_;
};

std::string ByName(const std::string& address) {
  return "gone.test" + address.substr(address.rfind(':'));
}

// Servers call one another through the same code.
TEST(VanishedName, OfAServerIsAskedForAgainAndAgain) {
  REQUIRE_OWN_NETWORK();
  const Network network(0);
  const ReturningName name;
  const Cluster cluster({Host{.ip = "127.0.0.1"}}, {"--shards=1", "--memory=128MiB"});
  Process ping(name.host().Run(
      {ProgramPath("rowbank"), "ping", "--timeout=25s", "--server", ByName(cluster.address())}));
  EXPECT_EQ(ping.Wait(), 0) << ping.err();
  EXPECT_TRUE(name.has_returned());
}

TEST(VanishedName, OfEtcdIsAskedForAgainAndAgain) {
  REQUIRE_OWN_NETWORK();
  const Network network(0);
  const ReturningName name;
  const EtcdCluster etcd(1, {.ip = "127.0.0.1"});
  const TempDir data;
  Process server(name.host().Run({ProgramPath("rowbank-server"), "--data", data.path(), "--etcd",
                                  ByName(etcd.endpoints()), "--shards=1", "--memory=256MiB"}));
  EXPECT_TRUE(server.WaitForOutput("listening on ", absl::Seconds(30))) << server.err();
  EXPECT_TRUE(name.has_returned());
}

TEST(Liveness, IsReportedByAServerThatIsNotReady) {
  Cluster cluster(2, {"--shards=2", "--memory=128MiB"});
  for (const int server : {0, 1}) cluster.Kill(server);
  cluster.Wipe(0);
  cluster.Launch(0);  // It waits for its peer.
  // HealthCheckRequest{service}, and HealthCheckResponse{status}.
  const auto check = [&](const std::string& request) {
    return PlainClient(cluster.address()).CallRaw("/grpc.health.v1.Health/Check", request);
  };
  ASSERT_TRUE(Eventually([&] { return !absl::IsUnavailable(check("").status()); }));
  EXPECT_EQ(check("").value_or(""), "\x08\x02");
  EXPECT_EQ(check("\x0a\x08liveness").value_or(""), "\x08\x01");
}

}  // namespace
}  // namespace rowbank::test
