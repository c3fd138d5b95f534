#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/thread_pool.h"
#include "core/trouble.h"
#include "server/replication/follower_role.h"
#include "server/replication/replica.h"
#include "server/replication/replica_builder.h"

namespace rowbank::server {

// The threads on which a server's ReplicaBuilders run. There are few, so that most of the disk and
// the network is left to calls.
struct BuilderPool {
  static constexpr int kSize = 2;
  std::atomic<int> busy = 0;
  ThreadPool threads{kSize};
};

// Does what the cluster's state asks of this server for one shard. It claims an epoch when the
// state makes it the primary, adds followers to the in-sync set and removes them, and hands the
// shard over. Thread-safe. The arguments of the constructor must outlive it.
class PrimaryRole {
 public:
  PrimaryRole(Replica& replica, const FollowerRole& follower_role, BuilderPool& builders)
      : replica_(replica),
        follower_role_(follower_role),
        context_(replica.context()),
        index_(replica.index()),
        builders_(builders) {}

  // Retires the journal if the state has a later epoch. It waits for nothing.
  void Observe(const ClusterState& state);
  // Takes the next step. It may wait for etcd and for other servers. One thread at a time calls it.
  void Step();
  // Stops serving for good. Returns the epoch, if every follower then has every record.
  std::optional<uint64_t> StepDown(absl::Duration timeout);

  // Returns why this server is the primary and cannot serve, if that may last.
  absl::Status blocked() const;
  // Adds the replica to `reply`, if this server has one.
  void Describe(const v1::DescribeCopiesRequest& request, v1::DescribeCopiesResponse& reply) const;

 private:
  absl::Status Advance();
  // Takes this server out of the in-sync set.
  absl::Status Resign(const absl::Status& cause);
  // Compares the copies, unless the one here is confirmed.
  absl::Status EnsureConfirmed(const ClusterState& state);
  void NoteBlocked(const absl::Status& cause);
  absl::StatusOr<std::shared_ptr<ReplicatedJournal>> Claim();
  absl::Status Lead(const std::shared_ptr<ReplicatedJournal>& journal);
  // Gives a follower the one record that it may lack, and confirms it. Returns OutOfRange if it has
  // acknowledged writes that this copy lacks. It resigns if the follower has a snapshot that this
  // copy has lost.
  absl::Status Match(ReplicatedJournal& journal, RemoteFollower& follower);
  absl::Status DropUnkept(ReplicatedJournal& journal);
  void StartBuilder(const std::shared_ptr<ReplicatedJournal>& journal, const ClusterState& state);
  absl::Status HandOverIfWanted(ReplicatedJournal& journal, const ClusterState& state);

  Replica& replica_;
  const FollowerRole& follower_role_;
  const MemberContext& context_;
  const int index_;
  BuilderPool& builders_;
  std::atomic<bool> stopping_ = false;
  Trouble fork_{TroubleKind::kForkedCopy};
  // Only Step uses these five.
  absl::Duration unanswered_since_ = absl::InfiniteDuration();  // Of a comparison, by SinceBoot.
  bool may_lack_staged_rows_ = false;
  absl::Status disk_error_;  // Why the last journal has given way.
  std::string last_trouble_;
  absl::Status unservable_;  // Why the Shard could not be opened.

  mutable absl::Mutex mutex_;
  absl::Status blocked_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<ReplicaBuilder> builder_ ABSL_GUARDED_BY(mutex_);
  std::string build_error_ ABSL_GUARDED_BY(mutex_);  // Of the last attempt.
  absl::Duration next_build_ ABSL_GUARDED_BY(mutex_);
  absl::Duration build_backoff_ ABSL_GUARDED_BY(mutex_);
  size_t failed_builds_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace rowbank::server
