// TLS and tokens on real servers: what fails and how, and what can be replaced while they run.
#include <filesystem>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "net/tls.h"
#include "tests/support/cluster.h"
#include "tests/support/eventually.h"
#include "tests/support/secure_client.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

using FlagList = std::vector<std::string>;
using testing::HasSubstr;
using testing::Not;

constexpr char kListTables[] = "/rowbank.v1.Rowbank/ListTables";

FlagList Small(FlagList flags, const FlagList& more = {}) {
  flags.insert(flags.end(), more.begin(), more.end());
  flags.insert(flags.end(), {"--shards=2", "--memory=128MiB"});
  return flags;
}

// If it waited for its timeout, the error would be DeadlineExceeded.
absl::StatusOr<Bank> Connect(const Cluster& cluster, Credentials credentials) {
  if (!credentials.tls_ca.empty()) credentials.tls_server_name = kServerName;
  return Bank::Connect(cluster.address(),
                       {.timeout = absl::Seconds(20), .credentials = credentials});
}

bool Connects(const std::string& address,
              const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetSslTargetNameOverride(kServerName);
  const auto channel = grpc::CreateCustomChannel(address, credentials, arguments);
  for (auto state = channel->GetState(true); state != GRPC_CHANNEL_TRANSIENT_FAILURE;
       state = channel->GetState(true)) {
    if (state == GRPC_CHANNEL_READY) return true;
    channel->WaitForStateChange(state, absl::ToChronoTime(absl::Now() + absl::Seconds(1)));
  }
  return false;
}

absl::Status PushOnes(const Table& table) {
  return table.Push({Ids{1, 2, 3, 4, 5, 6}, Floats(6, 1)}).status();
}

class Security : public testing::Test {
 protected:
  TempDir files_;
  Authority authority_;
  const std::string ca_ = authority_.ca();
  const Authority::Identity identity_ = authority_.Issue();
  const std::string tokens_ = Replace(files_ / "tokens", TokenLines());
};

TEST_F(Security, EachMistakeOfAClientIsNamedAtOnce) {
  Cluster cluster(
      1, Small(TlsFlags(identity_, ca_), {"--tls-require-client-cert", "--tokens", tokens_}));
  Authority other("other");
  const auto with = [&](const Authority::Identity& identity, const std::string& token = "") {
    return Credentials{
        .tls_ca = ca_, .tls_cert = identity.cert, .tls_key = identity.key, .token = token};
  };
  const Authority::Identity own = authority_.Issue("DNS:trainer", "clientAuth");
  EXPECT_OK(Connect(cluster, with(own, TokenOf("read"))));

  EXPECT_ERROR(Connect(cluster, {}), kUnauthenticated, cluster.address(), "takes only TLS");
  EXPECT_ERROR(Connect(cluster, {.tls_ca = other.ca()}), kUnauthenticated, "does not verify",
               other.ca());
  EXPECT_ERROR(Connect(cluster, {.tls = true}), kUnauthenticated, "the system's CAs");
  EXPECT_ERROR(Connect(cluster, with({})), kUnauthenticated, "requires a client certificate");
  for (const auto& bad : {other.Issue(), authority_.Issue("DNS:old", "clientAuth", -1)}) {
    EXPECT_ERROR(Connect(cluster, with(bad)), kUnauthenticated, "refused the client certificate");
  }
  EXPECT_ERROR(Connect(cluster, with(own)), kUnauthenticated, "a token is required");
  const absl::Status unknown = Connect(cluster, with(own, TokenOf("wrong"))).status();
  EXPECT_ERROR(unknown, kUnauthenticated, "not one that this server knows");

  EXPECT_ERROR(Connect(cluster, with({own.cert, identity_.key})), kInvalidArgument, "not the key");
  EXPECT_ERROR(Connect(cluster, with({own.cert, ""})), kInvalidArgument, "go together");
  EXPECT_ERROR(Connect(cluster, {.tls_ca = tokens_}), kInvalidArgument, "CA", "not PEM");
  const absl::Status misplaced = Connect(cluster, {.token_file = TokenOf("read")}).status();
  EXPECT_ERROR(misplaced, kInvalidArgument, "token file", "No such file");
  const absl::Status whole_list = Connect(cluster, {.token_file = tokens_}).status();
  EXPECT_ERROR(whole_list, kInvalidArgument, "one word");
  EXPECT_THAT(
      unknown.ToString() + misplaced.ToString() + whole_list.ToString() + cluster.process().err(),
      Not(HasSubstr("secret-of")));
}

TEST_F(Security, AClientRefusesAServerThatIsPlainOrHasExpired) {
  const Cluster plain(1, Small({}));
  EXPECT_ERROR(Connect(plain, {.tls_ca = ca_}), kUnauthenticated, "does not speak TLS");
  const Cluster old(1,
                    Small(TlsFlags(authority_.Issue("DNS:rowbank.test", "serverAuth", -1), ca_)));
  EXPECT_ERROR(Connect(old, {.tls_ca = ca_}), kUnauthenticated, "expired");
}

TEST_F(Security, AServerReachesItselfWhateverItsCertificateSays) {
  const Authority::Identity named = authority_.Issue("DNS:rowbank.test", "serverAuth");
  Cluster cluster(1, Small({"--tls-cert", named.cert, "--tls-key", named.key, "--tokens",
                            Replace(tokens_, "read " + TokenOf("read"))}));
  EXPECT_OK(SecureClient(cluster.address(), ca_).Call(kListTables, TokenOf("read"), ""));
  EXPECT_THAT(cluster.process().err(), Not(HasSubstr("warning")));
  EXPECT_ERROR(Bank::Connect(cluster.address(), {.credentials = Credentials{.tls_ca = ca_}}),
               kUnauthenticated, "not for '127.");
}

TEST_F(Security, AServerTakesNoOtherForItself) {
  const Cluster cluster(1, Small(TlsFlags(identity_, ca_)));
  const auto reaches = [&](const Authority::Identity& own) {
    const net::TlsFiles* const files = net::TlsFiles::Watch({ca_, own.cert, own.key}).value();
    return Connects(cluster.address(), files->ForChannelsToSelf());
  };
  EXPECT_TRUE(reaches(identity_));
  EXPECT_FALSE(reaches(authority_.Issue()));
}

TEST_F(Security, ServersCheckOneAnothersNames) {
  Cluster cluster(2, Small(TlsFlags(identity_, ca_)));
  cluster.Kill(0);
  cluster.SetFlags(
      Small({"--tls-cert", identity_.cert, "--tls-key", identity_.key, "--tls-ca", ca_}));
  cluster.Start(0);
  EXPECT_ERROR(Connect(cluster, {.tls_ca = ca_})->CreateTable(CountingSpec("t")), kUnauthenticated,
               cluster.address(1), "not for '127.");
}

TEST_F(Security, AClusterAndItsClientMoveToAnotherAuthorityWithoutARestart) {
  const Authority::Identity live = {files_ / "cert", files_ / "key"};
  const std::string live_ca = files_ / "ca";
  const auto install = [&](const Authority::Identity& identity, const std::string& ca) {
    Replace(live.cert, ReadFile(identity.cert));
    Replace(live.key, ReadFile(identity.key));
    Replace(live_ca, ReadFile(ca));
  };
  install(identity_, ca_);
  Cluster cluster(2, Small(TlsFlags(live, live_ca), {"--tls-require-client-cert"}));
  ASSERT_OK_AND_ASSIGN(
      const Bank bank,
      Connect(cluster, {.tls_ca = live_ca, .tls_cert = live.cert, .tls_key = live.key}));
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(CountingSpec("t")));
  ASSERT_OK_AND_ASSIGN(const auto reloading,
                       net::ReloadingChannelCredentials({live_ca, live.cert, live.key}));

  Authority next("next");
  const Authority::Identity renewed = next.Issue();
  install(renewed, next.ca());
  EXPECT_OK(PushOnes(table));
  EXPECT_TRUE(Eventually(
      [&] {
        return SecureClient(cluster.address(), next.ca(), renewed).Call(kListTables, "", "").ok();
      },
      absl::Seconds(20)));
  EXPECT_FALSE(
      SecureClient(cluster.address(), next.ca(), identity_).Call(kListTables, "", "").ok());
  EXPECT_TRUE(
      Eventually([&] { return Connects(cluster.address(), reloading); }, absl::Seconds(20)));

  // The client and the other server have to shake hands with it anew.
  cluster.Kill(1);
  cluster.Start(1);
  EXPECT_OK(PushOnes(table));
  EXPECT_OK(bank.CreateTable(CountingSpec("u")));
  EXPECT_EQ(Read(table, {1, 2, 3, 4, 5, 6}), Floats(6, -2));
}

TEST_F(Security, FilesThatAreHalfReplacedAreIgnored) {
  Cluster cluster(1, Small(TlsFlags(identity_, ca_), {"--tokens", tokens_}));
  const Credentials credentials = {.tls_ca = ca_, .token = TokenOf("read")};
  Replace(identity_.cert, ReadFile(authority_.Issue().cert));
  Replace(tokens_, "reader " + TokenOf("read"));
  EXPECT_TRUE(cluster.process().WaitForOutput("the TLS key is not the key of"));
  Replace(identity_.key, "");
  absl::SleepFor(absl::Seconds(2));  // For a poll of ours, and one of gRPC's.
  EXPECT_OK(Connect(cluster, credentials));
  EXPECT_OK(SecureClient(cluster.address(), ca_).Call(kListTables, TokenOf("read"), ""));
  EXPECT_THAT(cluster.process().err(), HasSubstr("keeping the earlier tokens: --tokens: line 1"));
  EXPECT_THAT(cluster.process().err(), Not(HasSubstr("secret-of")));
}

TEST_F(Security, TheServersTokenIsRotatedOneServerAtATime) {
  const auto file = [&](int server, const std::vector<std::string>& roles) {
    std::string lines = "admin " + TokenOf("admin") + "\n";
    for (const std::string& role : roles) lines += "server " + TokenOf(role) + "\n";
    return Replace(files_ / std::to_string(server), lines);
  };
  Cluster cluster(0);
  for (int i = 0; i < 2; ++i) cluster.Add();
  for (const int server : {0, 1}) {
    cluster.SetFlags(Small({"--tokens", file(server, {"old"})}));
    cluster.Launch(server);
  }
  ASSERT_OK_AND_ASSIGN(const Bank bank, Connect(cluster, {.token = TokenOf("admin")}));
  for (const FlagList& roles : {FlagList{"old", "new"}, FlagList{"new", "old"}, FlagList{"new"}}) {
    for (const int server : {1, 0}) {
      file(server, roles);
      absl::SleepFor(absl::Seconds(1));
      EXPECT_OK(bank.CreateTable(CountingSpec("t"), {.reset = true}));
    }
  }
}

TEST_F(Security, StreamsThatNeedNoTokenTakeOnlySoManyThreads) {
  Cluster cluster(1, Small(TlsFlags(identity_, ca_), {"--tokens", tokens_}));
  const auto threads = [&] {
    return std::distance(std::filesystem::directory_iterator(
                             "/proc/" + std::to_string(cluster.process().pid()) + "/task"),
                         {});
  };
  const auto before = threads();
  const SecureClient client(cluster.address(), ca_);
  std::vector<grpc::ClientContext> contexts(200);
  std::vector<std::unique_ptr<SecureClient::Stream>> streams;
  for (grpc::ClientContext& context : contexts) {
    grpc::ByteBuffer reply;
    streams.push_back(client.Start(context, "/grpc.health.v1.Health/Watch", "", ""));
    streams.back()->Read(&reply);
  }
  EXPECT_LT(threads(), before + 100);
  EXPECT_OK(client.Call(kListTables, TokenOf("read"), ""));
}

TEST_F(Security, TokensAreRotatedUnderAClientAndBetweenServers) {
  const Cluster cluster(2, Small({"--tokens", tokens_}));
  const std::string own = Replace(files_ / "own", TokenOf("train") + "\n");
  ASSERT_OK_AND_ASSIGN(const Bank rotated, Connect(cluster, {.token_file = own}));
  ASSERT_OK_AND_ASSIGN(const Bank revoked, Connect(cluster, {.token = TokenOf("train")}));
  Replace(tokens_, "train " + TokenOf("new-train") + "\nserver " + TokenOf("new-server"));
  Replace(own, TokenOf("new-train"));
  absl::SleepFor(absl::Seconds(1));  // As long as the documentation allows.
  EXPECT_ERROR(revoked.ListTables(), kUnauthenticated, "not one that");
  EXPECT_OK(rotated.CreateTable(CountingSpec("t")));
}

TEST_F(Security, AWriteThatOneServerRefusesIsFinishedOnceItHasTheToken) {
  Cluster cluster(2, Small({"--tokens", tokens_}));
  cluster.Kill(1);
  const std::string behind = Replace(files_ / "behind", TokenLines());
  cluster.SetFlags(Small({"--tokens", behind}));
  cluster.Start(1);
  ASSERT_OK_AND_ASSIGN(const Bank bank, Connect(cluster, {.token = TokenOf("train")}));
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(CountingSpec("t")));
  ASSERT_OK(PushOnes(table));
  Replace(behind, "server " + TokenOf("server"));
  absl::SleepFor(absl::Seconds(1));
  const absl::Status refused = PushOnes(table);
  EXPECT_ERROR(refused, kUnauthenticated, cluster.address(1));
  EXPECT_EQ(OutcomeOf(refused), WriteOutcome::kIncomplete);
  Replace(behind, TokenLines());
  EXPECT_TRUE(Eventually([&] { return bank.Flush().ok(); }, absl::Seconds(20)));
  EXPECT_EQ(Read(table, {1, 2, 3, 4, 5, 6}), Floats(6, -2));
}

TEST_F(Security, AStreamEndsWhenItsTokenIsRevoked) {
  const Cluster cluster(1, Small(TlsFlags(identity_, ca_), {"--tokens", tokens_}));
  ASSERT_OK_AND_ASSIGN(const Bank bank,
                       Connect(cluster, {.tls_ca = ca_, .token = TokenOf("train")}));
  ASSERT_OK_AND_ASSIGN(const Table table, bank.CreateTable(CountingSpec("t", 4096)));
  // More than the client takes in without reading.
  Ids ids(2048);
  std::iota(ids.begin(), ids.end(), 0);
  ASSERT_OK(table.Push({ids, Floats(ids.size() * 4096, 1)}));
  const SecureClient client(cluster.address(), ca_);
  grpc::ClientContext context;
  const std::string request = {1 << 3 | 2, 1, 't'};
  const auto stream =
      client.Start(context, "/rowbank.v1.Rowbank/ScanRows", TokenOf("read"), request);
  grpc::ByteBuffer first;
  ASSERT_TRUE(stream->Read(&first));
  Replace(tokens_, "train " + TokenOf("train"));
  absl::SleepFor(absl::Seconds(1));
  EXPECT_ERROR(SecureClient::Finish(*stream), kUnauthenticated, "not one that");
}

TEST_F(Security, AServerThatIsSetUpWronglySaysSoBeforeItTouchesItsData) {
  const std::string no_server = Replace(files_ / "no-server", "read " + TokenOf("read"));
  const std::string own = FreeAddress();
  for (const auto& [flags, cause] : std::vector<std::pair<FlagList, std::string>>{
           {Small({"--listen=0.0.0.0:0"}), "--insecure"},
           {Small({"--listen=127.0.0.1:0", "--http=[::]:0"}), "--http [::]:0 is beyond loopback"},
           {Small({"--listen", own, "--tls-cert", identity_.cert}), "--tls-key"},
           {Small({"--listen", own, "--tokens", TokenOf("admin")}), "--tokens: cannot read"},
           {Small({"--listen", own, "--peers", own + "," + FreeAddress(), "--tokens", no_server}),
            "`server TOKEN`"},
           {Small(TlsFlags(authority_.Issue("IP:127.0.0.1", "serverAuth"), ca_),
                  {"--listen", own, "--tls-require-client-cert"}),
            "allow client authentication"}}) {
    FlagList command = {ProgramPath("rowbank-server"), "--data", files_ / "data"};
    command.insert(command.end(), flags.begin(), flags.end());
    Process server(command);
    EXPECT_EQ(server.Wait(), 2) << cause;
    EXPECT_THAT(server.err(), HasSubstr(cause));
    EXPECT_THAT(server.err(), Not(HasSubstr("secret-of")));
    EXPECT_FALSE(std::filesystem::exists(files_ / "data"));
  }
}

}  // namespace
}  // namespace rowbank::test
