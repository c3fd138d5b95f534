// A whole server, from its flags to its last checkpoint.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/periodic_task.h"
#include "net/dialer.h"
#include "server/config/memory_plan.h"
#include "server/config/options.h"
#include "server/config/placement.h"

namespace rowbank::server {

class DataDirectory;
class Gateway;
class Membership;
class MethodTable;
class Routes;
class RpcServer;
class SecurityPolicy;
class Site;
class Watchdog;
struct Services;

// One thread calls Start, then Join, then Stop. Destroying the server without Stop skips the
// checkpoint, and is as safe as a crash.
class Server {
 public:
  // Takes the data directory and the port, and without etcd recovers the shards. Until Join has
  // succeeded, callers are told to try again.
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options);
  ~Server();

  // Begins to serve. It waits, until `interrupted`, for etcd, or at the first start for every peer.
  absl::Status Join(const std::function<bool()>& interrupted = {});

  // Lets the calls under way finish, then checkpoints, so that the next start replays nothing.
  absl::Status Stop();

  // Returns an error once the server has to stop, as when another has taken its place.
  absl::Status failure() const;

  // Where it listens, with the port that it was given if it asked for any.
  const std::string& address() const { return address_; }

 private:
  explicit Server(ServerOptions options);
  absl::Status Open();
  absl::Status StartSite(const std::string& local_address);

  const ServerOptions options_;
  const Launch launch_ = {options_.memory};
  Placement placement_;
  MemoryPlan memory_ = {};
  std::string address_;
  net::Dialer dialer_;  // For every call that this server makes.
  // The order matters. The RpcServer must end first, then the handlers' threads in the MethodTable,
  // then what the handlers use.
  std::unique_ptr<SecurityPolicy> security_;
  std::unique_ptr<Watchdog> watchdog_;
  std::unique_ptr<DataDirectory> directory_;
  std::unique_ptr<Membership> membership_;
  std::unique_ptr<Services> services_;  // Null until Join has succeeded.
  std::unique_ptr<Gateway> gateway_;
  std::unique_ptr<Routes> routes_;
  std::unique_ptr<MethodTable> methods_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<Site> site_;  // Null without --http.
  PeriodicTask readiness_reporter_;
};

}  // namespace rowbank::server
