// Whom a server admits without tokens, whose server a client calls on loopback, and what may cross
// a network without TLS.
#include <sys/fsuid.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/identity.h"
#include "net/listen.h"
#include "net/peer_user.h"
#include "tests/support/authority.h"
#include "tests/support/cluster.h"
#include "tests/support/sockets.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using testing::HasSubstr;

constexpr uid_t kOwner = 60'001;
constexpr uid_t kStranger = 60'002;
constexpr char kTrustOwner[] = "ROWBANK_SERVER_USER=60001";

// Runs the programs as other users, from a folder that those can reach.
class LocalUsers : public testing::Test {
 protected:
  void SetUp() override {
    if (Process(As(kOwner, {"true"})).Wait() != 0) GTEST_SKIP() << "only root can change users";
    std::filesystem::permissions(files_.path(), std::filesystem::perms::all);
    for (const char* name : {"rowbank", "rowbank-server"}) {
      std::filesystem::copy(ProgramPath(name), files_ / name);
      std::filesystem::permissions(files_ / name, std::filesystem::perms::all);
    }
  }

  static std::vector<std::string> As(uid_t user, std::vector<std::string> command) {
    command.insert(command.begin(),
                   {"setpriv", absl::StrFormat("--reuid=%d", user),
                    absl::StrFormat("--regid=%d", user), "--clear-groups", "--pdeathsig=KILL"});
    return command;
  }

  void Serve(const std::string& ip, std::vector<std::string> flags = {}) {
    address_ = FreeAddress(ip);
    ServeAs(kOwner, std::move(flags), ip);
  }

  // Replaces the server with one of that user's, at the same address.
  void ServeAs(uid_t user, std::vector<std::string> flags, const std::string& ip = "") {
    server_.reset();
    http_ = FreeAddress(ip);
    flags.insert(flags.begin(),
                 {files_ / "rowbank-server", "--data", files_ / std::to_string(user), "--listen",
                  address_, "--http", http_, "--shards=1", "--memory=128MiB"});
    server_.emplace(As(user, flags));
    ASSERT_TRUE(server_->WaitForOutput("listening on ")) << server_->err();
  }

  // Returns the error, or nothing if the user has made a table.
  std::string CreateAs(uid_t user, const std::vector<std::string>& environment = {}) const {
    Process cli(As(user, {files_ / "rowbank", "create", std::to_string(user), "--dim=1", "--server",
                          address_, "--timeout=10m"}),
                environment);
    return cli.Wait() == 0 ? "" : "failed: " + cli.err();
  }

  std::string MetricsAs(uid_t user) const {
    setfsuid(user);  // A socket belongs to this id of the thread that makes it.
    const File client = ConnectTo(http_);
    setfsuid(0);
    return HttpGet(client, "/metrics");
  }

  void ExpectOnlyOwnerAndRoot() const {
    EXPECT_THAT(CreateAs(kStranger, {kTrustOwner}),
                HasSubstr("admits only its own user (uid 60001) and root"));
    EXPECT_THAT(MetricsAs(kStranger),
                testing::AllOf(HasSubstr("403 Forbidden"), HasSubstr("--tokens or --insecure")));
    for (const uid_t user : {kOwner, uid_t{0}}) {
      EXPECT_EQ(CreateAs(user), "");
      EXPECT_THAT(MetricsAs(user), HasSubstr("200 OK"));
    }
    EXPECT_ERROR(Bank::Connect(address_)->OpenTable(std::to_string(kStranger)), kNotFound);
  }

  TempDir files_;
  std::string address_;
  std::string http_;
  std::optional<Process> server_;
};

TEST_F(LocalUsers, AreRefusedOnBothPortsExceptForTheOwnerAndRoot) {
  Serve("");
  ExpectOnlyOwnerAndRoot();
  server_->Signal(SIGTERM);
  EXPECT_EQ(server_->Wait(), 0);
}

TEST_F(LocalUsers, AreRefusedOverIpv6Too) {
  if (!net::CheckCanListen("[::1]:0").ok()) GTEST_SKIP() << "this machine has no IPv6";
  Serve("[::1]");
  ExpectOnlyOwnerAndRoot();
}

TEST_F(LocalUsers, AreAdmittedWithInsecureOrAToken) {
  Serve("", {"--insecure"});
  EXPECT_EQ(CreateAs(kStranger, {kTrustOwner}), "");
  EXPECT_THAT(MetricsAs(kStranger), HasSubstr("200 OK"));
  server_.reset();
  const std::string tokens = Replace(files_ / "tokens", TokenLines());
  ASSERT_EQ(chown(tokens.c_str(), kOwner, kOwner), 0);
  Serve("", {"--tokens", tokens});
  EXPECT_EQ(CreateAs(kStranger, {kTrustOwner, "ROWBANK_TOKEN=" + TokenOf("train")}), "");
}

TEST_F(LocalUsers, SendNothingToAnotherUserWhoListens) {
  for (const std::string listen : {"127.0.0.1:0", "[::1]:0"}) {
    setfsuid(kStranger);
    const auto listener = net::Listener::Open(listen);
    setfsuid(0);
    if (!listener.ok()) continue;  // This machine has no IPv6.
    const bool is_v4 = listen.starts_with("127");
    for (const char* host : is_v4 ? std::vector{"127.0.0.1", "localhost"} : std::vector{"[::1]"}) {
      address_ = absl::StrFormat("%s:%d", host, (*listener)->port());
      Process cli(As(kOwner, {files_ / "rowbank", "ping", "--server", address_}),
                  {"ROWBANK_TOKEN=" + TokenOf("train")});
      EXPECT_NE(cli.Wait(), 0);
      ASSERT_THAT(cli.err(), HasSubstr("set ROWBANK_SERVER_USER=60002"));
      const File accepted((*listener)->Accept(0).value_or(-1), "the connection");
      char byte = 0;
      EXPECT_EQ(recv(accepted.fd(), &byte, 1, 0), 0);
    }
  }
}

TEST_F(LocalUsers, CallTheServersOfRootAndOfServicesWithATokenAlone) {
  const std::string tokens = Replace(files_ / "tokens", TokenLines());
  address_ = FreeAddress();
  for (const uid_t user : {0, 998, 10'001, 61'184}) {
    if (user > 999 && FindAccount(user)) continue;
    ASSERT_EQ(chown(tokens.c_str(), user, user), 0);
    ServeAs(user, {"--tokens", tokens});
    EXPECT_EQ(CreateAs(kStranger, {"ROWBANK_TOKEN=" + TokenOf("train")}), "") << user;
  }
}

TEST_F(LocalUsers, AreNamedInAListOrAllAtOnce) {
  Serve("", {"--insecure"});
  EXPECT_THAT(CreateAs(0, {"ROWBANK_SERVER_USER=root"}), HasSubstr("uid 60001) listens"));
  EXPECT_THAT(CreateAs(0, {"ROWBANK_SERVER_USER=no one"}), HasSubstr("no user 'no one'"));
  EXPECT_EQ(CreateAs(kStranger, {"ROWBANK_SERVER_USER=root, 60001"}), "");
  EXPECT_EQ(CreateAs(kStranger, {"ROWBANK_SERVER_USER=*"}), "");
}

TEST_F(LocalUsers, CannotTakeThePlaceOfAServerThatIsDown) {
  Serve("");
  ASSERT_OK_AND_ASSIGN(const Bank bank, Bank::Connect(address_));
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable({.name = "t", .dim = 1}));
  ServeAs(kStranger, {});
  EXPECT_ERROR(table.Assign({Ids{1}, Floats{7}}, {.timeout = absl::Milliseconds(500)}),
               kDeadlineExceeded, "uid 60002) listens on its port");
  ServeAs(kOwner, {});
  EXPECT_OK(table.Assign({Ids{1}, Floats{8}}));
  EXPECT_EQ(Read(table, Ids{1}), Floats{8});
}

TEST_F(LocalUsers, AreNotCalledByAServerAtItsPeersAddress) {
  Serve("", {"--insecure"});
  const std::string own = FreeAddress();
  Process peer({files_ / "rowbank-server", "--data", files_ / "peer", "--listen", own, "--peers",
                own + "," + address_, "--shards=2", "--memory=128MiB"});
  EXPECT_TRUE(peer.WaitForOutput("uid 60001) listens on its port", absl::Seconds(20)))
      << peer.err();
}

// The kernel says that a socket which has been closed belongs to root.
TEST(PeerUser, IsKnownOnlyWhileThePeerHasItsSocketOpen) {
  ASSERT_OK_AND_ASSIGN(const auto listener, net::Listener::Open("127.0.0.1:0"));
  std::optional client = ConnectTo(absl::StrFormat("127.0.0.1:%d", listener->port()));
  const File accepted(listener->Accept(0).value_or(-1), "the connection");
  shutdown(client->fd(), SHUT_WR);
  ASSERT_OK_AND_ASSIGN(const uid_t user, net::PeerUser(accepted.fd()));
  EXPECT_EQ(user, geteuid());
  client.reset();
  EXPECT_ERROR(net::PeerUser(accepted.fd()), kNotFound);
}

// The kernel says that a connection which is yet to be accepted belongs to root.
TEST_F(LocalUsers, OwnAConnectionBeforeAndAfterTheyAcceptIt) {
  setfsuid(kStranger);
  auto listener = net::Listener::Open("127.0.0.1:0");
  setfsuid(0);
  ASSERT_OK(listener);
  const File client = ConnectTo(absl::StrFormat("127.0.0.1:%d", (*listener)->port()));
  EXPECT_EQ(net::ServerUser(client.fd()).value_or(0), kStranger);
  setfsuid(kStranger);
  std::optional<File> accepted(std::in_place, (*listener)->Accept(0).value_or(-1), "a connection");
  setfsuid(0);
  listener->reset();
  EXPECT_EQ(net::ServerUser(client.fd()).value_or(0), kStranger);
  accepted.reset();
  EXPECT_ERROR(net::ServerUser(client.fd()), kNotFound);
}

TEST(Exposure, ATokenCrossesANetworkInTheClearOnlyIfThatIsAskedFor) {
  REQUIRE_OWN_NETWORK();
  const Network network(0);
  const TempDir files;
  const Cluster cluster({network.host(0), network.host(0)},
                        {"--insecure", "--tokens", Replace(files / "tokens", TokenLines()),
                         "--shards=2", "--memory=128MiB"});
  const std::vector<std::string> create = {
      ProgramPath("rowbank"), "create", "t", "--dim=1", "--server", cluster.address()};
  const std::string token = "ROWBANK_TOKEN=" + TokenOf("train");
  Process careful(create, {token});
  EXPECT_NE(careful.Wait(), 0);
  EXPECT_THAT(careful.err(), HasSubstr("not sent beyond loopback without TLS"));
  Process trusting(create, {token, "ROWBANK_TOKEN_WITHOUT_TLS=1"});
  EXPECT_EQ(trusting.Wait(), 0) << trusting.err();
}

TEST(Exposure, ASecuredServerRefusesARemoteEtcdWithoutTls) {
  REQUIRE_OWN_NETWORK();
  const Network network(0);
  const TempDir files;
  std::vector<std::string> command = {ProgramPath("rowbank-server"), "--data=" + files / "data",
                                      "--tokens=" + Replace(files / "tokens", TokenLines()),
                                      "--etcd=127.0.0.1:2379," + network.host(0).ip + ":2379",
                                      "--memory=256MiB"};
  Process refusing(command);
  ASSERT_TRUE(refusing.WaitForOutput("--etcd 10.0.0.1:2379 is beyond loopback and has no TLS",
                                     absl::Seconds(20)));
  EXPECT_NE(refusing.Wait(), 0);
  EXPECT_FALSE(std::filesystem::exists(files / "data"));
  command.emplace_back("--insecure");
  EXPECT_TRUE(Process(command).WaitForOutput("--insecure: --etcd 10.0.0.1:2379"));
}

}  // namespace
}  // namespace rowbank::test
