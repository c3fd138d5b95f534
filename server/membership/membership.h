// How a server belongs to its cluster: through a fixed list of peers, or through etcd.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "net/channels.h"
#include "net/dialer.h"
#include "rowbank/shard_map.h"
#include "rowbank/v1/cluster.pb.h"
#include "rowbank/v1/rowbank.pb.h"
#include "rowbank/v1/server.pb.h"
#include "rowbank/v1/shards.pb.h"
#include "server/config/memory_plan.h"
#include "server/config/options.h"
#include "server/config/placement.h"
#include "server/node/data_directory.h"
#include "server/node/local_shards.h"
#include "server/node/watchdog.h"

namespace rowbank::server {

class ReplicaManager;

// Finds the cluster, opens this server's shards and owns them, and knows where the others are.
class Membership {
 public:
  // The server's own, which must outlive this. The last two are set before Recover is called.
  struct Host {
    const ServerOptions& options;
    const Placement& placement;
    MemoryPlan& memory;
    DataDirectory& directory;
    const Watchdog& watchdog;
    const std::string& address;
    const net::Dialer& dialer;
  };

  virtual ~Membership() = default;

  // One thread calls the methods of this group, in this order. It may skip to Leave or to Halt.

  // Opens the shards, if they are known without asking anyone.
  virtual absl::Status Recover() { return absl::OkStatus(); }
  // Waits until the server is part of its cluster. Returns Cancelled once `interrupted`.
  virtual absl::Status Join(const std::function<bool()>& interrupted) = 0;
  // Lets shards move. While they can, `on_tick` is called a few times a second, and may wait.
  virtual void Start(const std::function<void()>& /*on_tick*/) {}
  // Hands this server's primaries over to others, if it can.
  virtual void Leave() {}
  // Checkpoints and closes the shards. No call may be under way.
  virtual absl::Status Close() { return shards_ != nullptr ? shards_->Close() : absl::OkStatus(); }
  // Stops all background work, without handing over primaries or updating etcd.
  virtual void Halt() {}
  // Returns an error once the server has to stop, as when another has taken its place.
  virtual absl::Status failure() const { return absl::OkStatus(); }

  // Any thread may call these two at any time. The first tells a caller what the server waits for.
  virtual absl::Status StartingError() const = 0;
  virtual absl::StatusOr<v1::MeetResponse> Meet() const = 0;

  // Any thread may call the rest, once Join has succeeded.

  LocalShards& shards() const { return *shards_; }
  virtual v1::ShardMap map() const = 0;
  // The destinations are the shards, wherever they move.
  virtual const net::Channels& peers() const = 0;
  uint64_t cluster_id() const { return peers().map()->cluster_id; }
  // Returns FailedPrecondition if shards are not replicated.
  virtual absl::StatusOr<ReplicaManager*> replicas() const = 0;
  // Returns Unavailable, with the cause, while it would not be safe to stop another server.
  virtual absl::Status CheckReady() const;
  // Adds what is known of the replicas without asking any other server.
  virtual void ReportReplication(v1::ServerStatus& /*out*/) const {}

  // The methods of cluster.proto. The first asks every server that may be up.
  virtual v1::ClusterStatus GetClusterStatus() const = 0;
  virtual absl::StatusOr<v1::DrainServerResponse> DrainServer(
      const v1::DrainServerRequest& request) = 0;
  virtual absl::StatusOr<v1::RebalanceResponse> Rebalance(const v1::RebalanceRequest& request) = 0;
  virtual absl::StatusOr<v1::PromoteCopiesResponse> PromoteCopies(
      const v1::PromoteCopiesRequest& request) = 0;

  // For asking the other servers about their state.
  static constexpr absl::Duration kAnswerTimeout = absl::Seconds(1);
  static constexpr int kAskedAtOnce = 32;

 protected:
  explicit Membership(const Host& host) : host_(host) {}

  // The shards that this server may come to have.
  std::vector<int> PossibleShards() const;
  // Divides the row cache among them. Returns InvalidArgument if --memory is too little for that.
  absl::Status PlanCache();

  const Host host_;
  std::unique_ptr<LocalShards> shards_;
};

}  // namespace rowbank::server
