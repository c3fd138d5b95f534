#include "tests/support/cluster_status.h"

#include <algorithm>

#include "gtest/gtest.h"
#include "proto/replication_protocol.h"
#include "server/node/manifest.h"
#include "tests/support/plain_client.h"

namespace rowbank::test {
namespace {

using Status = v1::ClusterStatus;

template <typename Reply, typename Request>
absl::StatusOr<Reply> Ask(const Cluster& cluster, int asked, const char* method,
                          const Request& request) {
  return PlainClient(cluster.address(asked), absl::Seconds(5)).Call<Reply>(method, request);
}

int NumberOf(const Cluster& cluster, const std::string& address) {
  int number = 0;
  while (number < cluster.size() && cluster.address(number) != address) ++number;
  if (number == cluster.size()) LogFatal("the cluster has no server " + address);
  return number;
}

}  // namespace

std::vector<std::string> EtcdFlags(const EtcdCluster& etcd, std::vector<std::string> more) {
  more.insert(more.end(), {"--etcd", etcd.endpoints()});
  for (const std::string usual : {"--memory=256MiB", "--shards=6"}) {
    const std::string name = usual.substr(0, usual.find('='));
    const auto is_given = [&](const std::string& flag) { return flag.starts_with(name); };
    if (std::ranges::none_of(more, is_given)) more.push_back(usual);
  }
  return more;
}

absl::StatusOr<Status> AskStatus(const Cluster& cluster, int asked) {
  return Ask<Status>(cluster, asked, wire::kGetClusterStatus, v1::GetClusterStatusRequest());
}

absl::StatusOr<v1::ServerStatus> AskServer(const Cluster& cluster, int asked) {
  return Ask<v1::ServerStatus>(cluster, asked, wire::kGetStatus, v1::GetStatusRequest());
}

bool IsReady(const Cluster& cluster, int asked) {
  const absl::StatusOr<v1::ServerStatus> status = AskServer(cluster, asked);
  return status.ok() && status->not_ready().empty();
}

bool HasTrouble(const Cluster& cluster, int asked, const std::string& kind) {
  const v1::ServerStatus status = AskServer(cluster, asked).value_or(v1::ServerStatus());
  return std::ranges::count(status.troubles(), kind, &v1::TroubleStatus::kind) > 0;
}

server::ClusterState SavedState(const Cluster& cluster, int server) {
  const std::string path = server::ManifestPathIn(cluster.data(server));
  return server::ParseState(server::ParseManifest(path, ReadFile(path))->membership().state())
      .value();
}

std::string Cli(const Cluster& cluster, int asked, std::vector<std::string> words) {
  words.insert(words.begin(), ProgramPath("rowbank"));
  words.insert(words.end(), {"--server", cluster.address(asked)});
  Process cli(words);
  cli.Wait();
  return cli.out() + cli.err();
}

void ExpectNoDamage(const Cluster& cluster) {
  Process verify({ProgramPath("rowbank"), "verify", "--server", cluster.address()});
  EXPECT_EQ(verify.Wait(), 0) << verify.out() << verify.err();
}

absl::Status Drain(const Cluster& cluster, int drained, bool cancel, int asked) {
  v1::DrainServerRequest request;
  request.set_address(cluster.address(drained));
  request.set_cancel(cancel);
  return Ask<v1::DrainServerResponse>(cluster, asked, wire::kDrainServer, request).status();
}

absl::Status Rebalance(const Cluster& cluster, int replicas, int asked) {
  v1::RebalanceRequest request;
  request.set_replicas(replicas);
  return Ask<v1::RebalanceResponse>(cluster, asked, wire::kRebalance, request).status();
}

Status AwaitStatus(const Cluster& cluster, int asked,
                   const std::function<bool(const Status&)>& condition) {
  for (const absl::Time deadline = absl::Now() + absl::Seconds(90);;
       absl::SleepFor(absl::Milliseconds(50))) {
    const absl::StatusOr<Status> status = AskStatus(cluster, asked);
    if (status.ok() && condition(*status)) return *status;
    if (absl::Now() < deadline && !testing::Test::HasFailure()) continue;
    ADD_FAILURE() << "the cluster is still like this: "
                  << (status.ok() ? status->ShortDebugString() : status.status().ToString());
    return status.value_or(Status());
  }
}

Status AwaitSettled(const Cluster& cluster, int up, int asked) {
  return AwaitStatus(cluster, asked, [up](const Status& status) {
    const auto is_sound = [](const Status::Server& server) {
      return server.up() ? server.error().empty() : server.copies() == 0;
    };
    return status.moves() == 0 && status.etcd_error().empty() &&
           std::ranges::count_if(status.servers(), &Status::Server::up) == up &&
           std::ranges::all_of(status.servers(), is_sound) &&
           std::ranges::all_of(status.shards(), &Status::Shard::serving);
  });
}

int PrimaryOf(const Cluster& cluster, const Status& status, int shard) {
  return shard < status.shards_size() ? NumberOf(cluster, status.shards(shard).primary()) : 0;
}

std::vector<int> CopiesOn(const Cluster& cluster, const Status& status) {
  std::vector<int> copies(cluster.size());
  for (const Status::Server& server : status.servers()) {
    copies[NumberOf(cluster, server.address())] += static_cast<int>(server.copies());
  }
  return copies;
}

}  // namespace rowbank::test
