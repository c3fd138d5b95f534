// A whole server, from its flags to its last checkpoint.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/dialer.h"
#include "server/cluster/placement.h"
#include "server/memory_plan.h"
#include "server/options.h"

namespace rowbank::client {
class Channels;
}  // namespace rowbank::client

namespace rowbank::server {

class DataDirectory;
class Guard;
class LocalShards;
class Routes;
class RpcServer;
class Site;
struct Services;

// For one thread to call: Start, then Join, then Stop. Destroying it without Stop skips the
// checkpoint, and is as safe as a crash.
class Server {
 public:
  // Takes the data directory and the port, and recovers the shards. Calls are told to try again.
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options);
  ~Server();

  // Begins to serve. At the first start it waits, until `interrupted`, to meet every peer.
  absl::Status Join(const std::function<bool()>& interrupted = {});

  // Lets the calls under way finish, then checkpoints, so that the next start replays nothing.
  absl::Status Stop();

  // Where it listens, with the port that it was given if it asked for any.
  const std::string& address() const { return address_; }

 private:
  explicit Server(ServerOptions options);
  absl::Status Open();
  absl::Status StartSite();

  const ServerOptions options_;
  Placement placement_;
  MemoryPlan memory_ = {};
  std::string address_;
  client::Dialer dialer_;  // For every call that this server makes.
  // Each of these uses those above it.
  std::unique_ptr<Guard> guard_;
  std::unique_ptr<DataDirectory> directory_;
  std::unique_ptr<LocalShards> shards_;
  std::unique_ptr<client::Channels> peers_;
  std::unique_ptr<Services> services_;
  std::unique_ptr<Routes> routes_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<Site> site_;  // Null without --http.
};

}  // namespace rowbank::server
