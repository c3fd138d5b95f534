// An etcd that is up, but does not behave as a plain one does.
#include <string>

#include "server/cluster/registry.h"
#include "server/etcd/etcd.pb.h"
#include "tests/support/cluster_status.h"
#include "tests/support/counter.h"
#include "tests/support/eventually.h"
#include "tests/support/plain_client.h"

namespace rowbank::test {
namespace {

etcd::RangeRequest AliveKeys() {
  return Parse<etcd::RangeRequest>("key: '/rowbank/alive/' range_end: '/rowbank/alive0'");
}

TEST(EtcdTrouble, AQuotaShowsUnaskedAndFailoverResumesWhenItIsLifted) {
  const EtcdCluster etcd;
  Cluster cluster(2, EtcdFlags(etcd));
  AwaitSettled(cluster, 2);
  Counter counter(cluster);
  // The alarm NOSPACE of member 1, which etcd raises at its quota. Action 1 raises it and 2 ends
  // it.
  const auto alarm = [&](char action) {
    return PlainClient(etcd.endpoints())
        .CallRaw("/etcdserverpb.Maintenance/Alarm", std::string{8, action, 16, 1, 24, 1});
  };
  ASSERT_OK(alarm(1));
  ASSERT_TRUE(Eventually([&] { return HasTrouble(cluster, 0, "etcd"); }));
  EXPECT_FALSE(AskServer(cluster, 0)->replication().etcd_answers());
  EXPECT_THAT(cluster.process(0).err(), testing::HasSubstr("database space exceeded"));
  ASSERT_TRUE(counter.AwaitProgress());
  cluster.Kill(1);
  ASSERT_OK(alarm(2));
  EXPECT_TRUE(counter.AwaitProgress());
  EXPECT_TRUE(Eventually([&] { return !HasTrouble(cluster, 0, "etcd"); }));
}

TEST(EtcdTrouble, ADeletedAliveKeyIsPutBack) {
  const EtcdCluster etcd;
  const Cluster cluster(2, EtcdFlags(etcd));
  AwaitSettled(cluster, 2);
  const PlainClient client(etcd.endpoints());
  ASSERT_OK(client.CallRaw("/etcdserverpb.KV/DeleteRange", AliveKeys().SerializeAsString()));
  EXPECT_TRUE(Eventually([&] {
    return client.Call<etcd::RangeResponse>("/etcdserverpb.KV/Range", AliveKeys())->kvs_size() == 2;
  }));
  AwaitSettled(cluster, 2);
}

TEST(EtcdTrouble, BehindTheGrpcProxyLeasesAreKeptAndShardsFailOver) {
  const EtcdCluster etcd;
  const std::string address = FreeAddress();
  const TempDir files;
  const Process proxy({"etcd", "grpc-proxy", "start", "--endpoints=" + etcd.endpoints(),
                       "--listen-addr=" + address, "--data-dir=" + files.path()});
  Cluster cluster(2, {"--etcd", address, "--memory=256MiB", "--shards=2"});
  AwaitSettled(cluster, 2);
  Counter counter(cluster);
  absl::SleepFor(absl::Seconds(3));  // Longer than a lease.
  cluster.Kill(1);
  EXPECT_TRUE(counter.AwaitProgress(absl::Seconds(30)));
  EXPECT_THAT(AskStatus(cluster, 0)->servers(),
              testing::Contains(testing::Property(&v1::ClusterStatus::Server::up, false)).Times(1));
}

TEST(EtcdTrouble, OldStatesAreCompacted) {
  const EtcdCluster etcd;
  const server::EtcdOptions options = {.endpoints = {etcd.endpoints()}};
  server::Registry registry(server::Etcd::Open(options).value(), options.prefix);
  ASSERT_OK(registry.Found(Parse<server::ClusterState>(
      "format: 1 replicas: 1 members {id: 1} shards {identity: 1 in_sync: 1 wanted: 1}")));
  // A request for the key "k" as of a revision below 128.
  const auto read_at = [&](char revision) {
    return PlainClient(etcd.endpoints())
        .CallRaw("/etcdserverpb.KV/Range", std::string{10, 1, 'k', 32, revision});
  };
  ASSERT_OK(read_at(2));
  for (int i = 0; i < 520; ++i) {
    ASSERT_OK(registry.Update([](server::ClusterState&) { return absl::OkStatus(); }));
  }
  EXPECT_ERROR(read_at(127), kOutOfRange, "compacted");
}

}  // namespace
}  // namespace rowbank::test
