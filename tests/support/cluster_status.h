// Watching and steering a cluster on etcd, as an operator does.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/v1/cluster.pb.h"
#include "rowbank/v1/server.pb.h"
#include "server/cluster/state.h"
#include "tests/support/cluster.h"
#include "tests/support/etcd.h"

namespace rowbank::test {

// For small servers with few shards.
std::vector<std::string> EtcdFlags(const EtcdCluster& etcd, std::vector<std::string> more = {});

absl::StatusOr<v1::ClusterStatus> AskStatus(const Cluster& cluster, int asked = 0);
absl::StatusOr<v1::ServerStatus> AskServer(const Cluster& cluster, int asked);
bool IsReady(const Cluster& cluster, int asked);
bool HasTrouble(const Cluster& cluster, int asked, const std::string& kind);
// The state that the server has last written to its directory.
server::ClusterState SavedState(const Cluster& cluster, int server);
// Runs the CLI, and returns all that it prints.
std::string Cli(const Cluster& cluster, int asked, std::vector<std::string> words);
// Fails the test unless `rowbank verify` passes.
void ExpectNoDamage(const Cluster& cluster);
absl::Status Drain(const Cluster& cluster, int drained, bool cancel = false, int asked = 0);
absl::Status Rebalance(const Cluster& cluster, int replicas = 0, int asked = 0);

// These fail the test if it does not come true within a generous time.
v1::ClusterStatus AwaitStatus(const Cluster& cluster, int asked,
                              const std::function<bool(const v1::ClusterStatus&)>& condition);
// Until so many servers are up, all shards serve from those, and nothing is left to move.
v1::ClusterStatus AwaitSettled(const Cluster& cluster, int up, int asked = 0);

// Its number in `cluster`.
int PrimaryOf(const Cluster& cluster, const v1::ClusterStatus& status, int shard);
// The copies in sync on each of its servers.
std::vector<int> CopiesOn(const Cluster& cluster, const v1::ClusterStatus& status);

}  // namespace rowbank::test
