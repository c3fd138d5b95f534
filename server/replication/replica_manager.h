// A server as a member of a cluster on etcd.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "core/thread_pool.h"
#include "net/channels.h"
#include "server/replication/enrolment.h"
#include "server/replication/replica.h"

namespace rowbank::server {

// Keeps its lease in etcd, follows the cluster's state, and has each of its replicas act on that.
// The member whose lease is oldest also plans. Thread-safe, but one thread calls Join, Start and
// Stop, in that order. The directory and the shards must outlive it.
class Member {
 public:
  Member(Enrolment enrolment, const ServerOptions& options, std::string address,
         DataDirectory& directory, LocalShards& shards, const net::Dialer& dialer);
  ~Member();

  // Opens the copies, and tells etcd that this member is up. Cancelled once `interrupted`.
  absl::Status Join(const std::function<bool()>& interrupted);
  // Begins to act. `on_tick` is called a few times a second, and may wait.
  void Start(std::function<void()> on_tick);
  // Hands its primaries over, if etcd answers, and acts no more. It goes on following.
  void Stop();
  // The same, telling nobody.
  void Halt();
  // For after the shards have been checkpointed and closed.
  absl::Status RecordCleanStop();

  // Set once it cannot go on, as when another server has taken its place.
  absl::Status failure() const;
  absl::Status etcd_trouble() const;

  const MemberContext& context() const { return context_; }
  uint64_t cluster_id() const { return cluster_id_; }
  v1::ShardMap map() const;
  // They follow the map. Null before Join.
  const net::Channels& peers() const { return *peers_; }
  // InvalidArgument if there is no such shard.
  absl::StatusOr<Replica*> Find(uint32_t shard) const;

 private:
  // Work that is skipped while its last run lasts.
  class Chore {
   public:
    void Run(ThreadPool& pool, std::function<void()> work);

   private:
    std::atomic<bool> busy_ = false;
  };

  // Unavailable while another live server has this one's address or its directory.
  absl::Status CheckNoRival(const Registry::Roll& roll) const;
  absl::Status Register(ClusterState& state, const std::vector<uint32_t>& generations) const;
  void Tick();
  void NoteEtcd(const absl::Status& status);
  // False if the state has it no longer, or has another run in its place.
  bool CheckListed(const ClusterState& state);
  void PlanIfFirst(const Registry::Roll& roll);
  void ExpectCopies(const ClusterState& state);
  absl::Status Save(bool clean);
  void KeepAlive();
  void RenewLeases();
  void StopThreads();

  const std::unique_ptr<Registry> registry_;
  const std::string address_;
  const bool intact_;
  const absl::Duration rebuild_after_;
  DataDirectory& directory_;
  const uint64_t cluster_id_;
  const net::Dialer dialer_;
  Links links_;
  const MemberContext context_;
  std::unique_ptr<net::Channels> peers_;
  std::function<void()> on_tick_;

  absl::Mutex save_mutex_;
  stored::Membership membership_ ABSL_GUARDED_BY(save_mutex_);
  std::atomic<uint64_t> saved_version_ = 0;
  mutable absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  absl::Status etcd_trouble_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> leaving_ = false;

  std::vector<std::unique_ptr<Replica>> replicas_;
  std::vector<Chore> steps_;            // By shard.
  std::map<uint64_t, Chore> renewals_;  // By member. For the thread that renews.
  Chore planning_;
  Chore saving_;
  Chore ticking_;
  // These run tasks that use all of the above.
  std::unique_ptr<JoinerPool> joiners_ = std::make_unique<JoinerPool>();
  std::unique_ptr<ThreadPool> step_pool_ = std::make_unique<ThreadPool>(64);
  std::unique_ptr<ThreadPool> chore_pool_ = std::make_unique<ThreadPool>(256);
  absl::Notification stop_;
  std::vector<std::thread> threads_;
};

}  // namespace rowbank::server
