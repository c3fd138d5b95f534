#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "core/periodic_task.h"
#include "core/thread_pool.h"
#include "core/trouble.h"
#include "net/channels.h"
#include "server/node/watchdog.h"
#include "server/replication/bootstrap.h"
#include "server/replication/lease_renewer.h"
#include "server/replication/primary_role.h"
#include "server/replication/single_flight.h"

namespace rowbank::server {

// Runs all the replicas of a server that is a member of a cluster on etcd. It keeps the server's
// lease in etcd, polls the cluster's state, and has each shard's PrimaryRole act on that. The
// member whose lease is oldest also plans where the replicas go.
//
// Thread-safe, but one thread calls Join, Start and Stop, in that order. The directory, the
// shards and the watchdog must outlive it.
class ReplicaManager {
 public:
  ReplicaManager(BootstrapResult bootstrap, const ServerOptions& options, std::string address,
                 DataDirectory& directory, LocalShards& shards, const net::Dialer& dialer,
                 const Watchdog& watchdog);
  ~ReplicaManager() { Halt(); }

  // Opens the replicas, and tells etcd that this server is up. Returns Cancelled once
  // `interrupted`.
  absl::Status Join(const std::function<bool()>& interrupted);
  // Begins to act on the state. `on_tick` is called a few times a second, and may wait.
  void Start(std::function<void()> on_tick);
  // Hands the primaries over, if etcd answers, and stops. The followers go on taking calls.
  void Stop();
  // Stops without handing over primaries or updating etcd.
  void Halt();
  // Records that no write can have been lost. Call it once the shards have been closed.
  absl::Status RecordCleanStop();

  // Returns an error once the server cannot go on, as when another has taken its place.
  absl::Status failure() const;
  // Returns an error while etcd takes no reads or no writes from this server.
  absl::Status etcd_status() const;
  // Returns an error while this server has copies to catch up on after a start or a fault.
  absl::Status readiness() const;
  // Counts the shards of which this server is the primary, and which wait for a comparison.
  int CountBlocked() const;

  const MemberContext& context() const { return context_; }
  v1::ShardMap map() const;
  // These channels follow the map. They exist once Join has succeeded.
  const net::Channels& peers() const { return *peers_; }
  Replica& replica(int shard) { return slots_[shard]->replica; }
  // Returns InvalidArgument if there is no such shard.
  absl::StatusOr<FollowerRole*> FindFollower(uint32_t shard) const;
  v1::DescribeCopiesResponse Describe(const v1::DescribeCopiesRequest& request) const;

 private:
  // What this server keeps for each shard of the cluster, whether it has a replica or not.
  struct Slot {
    Slot(const MemberContext& context, int index, BuilderPool& builders)
        : replica(context, index), follower(replica), primary(replica, follower, builders) {}

    Replica replica;
    FollowerRole follower;
    PrimaryRole primary;
    SingleFlight stepping;
    SingleFlight raising_floor;
    bool was_in_sync = false;  // At the last poll.
  };

  // Returns Unavailable while another live server has this one's address or its directory.
  absl::Status CheckNoDuplicate(const Registry::Liveness& liveness) const;
  // Whether the state has another address for this server, as a clone of the cluster's would.
  bool HasMoved(const ClusterState& state) const;
  void Register(ClusterState& state) const;
  absl::Status Enter();
  void KeepAlive();
  void Tick();
  void NoteEtcd(const absl::StatusOr<Registry::Liveness>& liveness);
  void NoteReadiness(const ClusterState& state);
  // Returns false if the state no longer lists this server, or lists another run in its place.
  bool CheckListed(const ClusterState& state);
  void PlanIfFirst(const Registry::Liveness& liveness);
  void ExpectCopies(const ClusterState& state);
  absl::Status Save(bool clean);
  void RenewLeases();
  void StopThreads();

  const std::unique_ptr<Registry> registry_;
  const std::string address_;
  const int64_t started_ms_ = absl::ToUnixMillis(absl::Now());
  const Watchdog& watchdog_;
  const absl::Duration rebuild_after_;
  DataDirectory& directory_;
  const uint64_t cluster_id_;
  const net::Dialer dialer_;
  MemberChannels members_;
  MemberContext context_;  // It is constant once Join has succeeded.
  std::unique_ptr<net::Channels> peers_;
  std::function<void()> on_tick_;

  absl::Mutex save_mutex_;
  stored::Membership membership_ ABSL_GUARDED_BY(save_mutex_);
  std::atomic<uint64_t> saved_version_ = 0;
  mutable absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  absl::Status etcd_status_ ABSL_GUARDED_BY(mutex_);
  absl::Status lease_status_ ABSL_GUARDED_BY(mutex_);
  absl::Status key_status_ ABSL_GUARDED_BY(mutex_);
  absl::Status readiness_ ABSL_GUARDED_BY(mutex_) = absl::UnavailableError("it is starting");
  Trouble etcd_trouble_{TroubleKind::kEtcd};
  absl::Time key_checked_at_;       // Only the poller uses it.
  std::atomic<bool> polls_ = true;  // The last poll has succeeded.
  std::atomic<bool> leaving_ = false;

  std::vector<std::unique_ptr<Slot>> slots_;
  LeaseRenewer leases_{context_};
  SingleFlight checking_key_;
  SingleFlight planning_;
  SingleFlight saving_;
  SingleFlight ticking_;
  // These run tasks that use all of the above.
  std::unique_ptr<BuilderPool> builders_ = std::make_unique<BuilderPool>();
  std::unique_ptr<ThreadPool> step_pool_ = std::make_unique<ThreadPool>(64);
  std::unique_ptr<ThreadPool> floor_pool_ = std::make_unique<ThreadPool>(64);
  std::unique_ptr<ThreadPool> task_pool_ = std::make_unique<ThreadPool>(256);
  PeriodicTask keep_alive_;
  PeriodicTask lease_renewer_;
  std::jthread poller_;  // It is woken early by news, so it has no fixed period.
};

}  // namespace rowbank::server
