// A whole server, from its flags to its last checkpoint.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "net/dialer.h"
#include "server/config/memory_plan.h"
#include "server/config/options.h"
#include "server/config/placement.h"

namespace rowbank::net {
class Channels;
}  // namespace rowbank::net

namespace rowbank::v1 {
class ShardMap;
}  // namespace rowbank::v1

namespace rowbank::server {

class DataDirectory;
class Etcd;
class Guard;
class LocalShards;
class Member;
class Routes;
class RpcServer;
class Site;
struct Services;

// For one thread to call: Start, then Join, then Stop. Destroying it without Stop skips the
// checkpoint, and is as safe as a crash.
class Server {
 public:
  // Takes the data directory and the port, and without etcd recovers the shards. Calls are told
  // to try again.
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options);
  ~Server();

  // Begins to serve. It waits, until `interrupted`, for etcd, or at the first start for every peer.
  absl::Status Join(const std::function<bool()>& interrupted = {});

  // Lets the calls under way finish, then checkpoints, so that the next start replays nothing.
  absl::Status Stop();

  // Set once it has to stop.
  absl::Status failure() const;

  // Where it listens, with the port that it was given if it asked for any.
  const std::string& address() const { return address_; }

 private:
  explicit Server(ServerOptions options);
  absl::Status Open();
  absl::Status StartSite();
  std::vector<int> PossibleShards() const;
  absl::Status PlanCache();
  absl::Status OpenFixedShards();
  absl::Status JoinPeers(const std::function<bool()>& interrupted);
  absl::Status JoinEtcd(const std::function<bool()>& interrupted);
  void Serve(const net::Channels& peers, std::function<v1::ShardMap()> map);

  const ServerOptions options_;
  Placement placement_;
  MemoryPlan memory_ = {};
  std::string address_;
  net::Dialer dialer_;  // For every call that this server makes.
  // Each of these uses those above it.
  std::unique_ptr<Guard> guard_;
  std::unique_ptr<DataDirectory> directory_;
  std::unique_ptr<LocalShards> shards_;
  std::unique_ptr<Etcd> etcd_;      // Until the member has it.
  std::unique_ptr<Member> member_;  // With etcd, as the next is without.
  std::unique_ptr<net::Channels> peers_;
  std::unique_ptr<Services> services_;
  std::unique_ptr<Routes> routes_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<Site> site_;  // Null without --http.
};

}  // namespace rowbank::server
