// A server's view of the cluster's state in etcd, and its way to change that.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/random.h"
#include "server/cluster/state.h"
#include "server/etcd/etcd.h"

namespace rowbank::server {

using StatePtr = std::shared_ptr<const ClusterState>;

// Under its prefix etcd has the key "state", and "alive/ID" for each member that holds a lease.
// Each state in the view descends from the one before. If etcd has lost a state that this server
// has seen, the registry puts that back, or merges it with what etcd has now. Thread-safe.
class Registry {
 public:
  // Edits the state, or returns an error, which Update then returns with the state unchanged. It
  // may be called several times, on any thread, and must not wait.
  using Change = std::function<absl::Status(ClusterState&)>;

  struct Liveness {
    std::vector<uint64_t> alive;  // The members that hold a lease, oldest lease first.
    StatePtr state;               // As of the same moment, or null if it has changed since.
  };

  // `saved` is the last state that an earlier run has seen, or null. An etcd that has no state at
  // the start gets it only with `restore`, since the prefix may be a mistake.
  Registry(std::unique_ptr<Etcd> etcd, std::string prefix, StatePtr saved = nullptr,
           bool restore = false);

  // Returns null until a state has been read or written.
  StatePtr state() const;
  // Asks for a Poll if the view is behind `version`, and returns whether it gets there in time.
  bool AwaitVersion(uint64_t version, absl::Duration timeout);
  // Waits until somebody asks for a Poll, or the view has changed since this was last called.
  void AwaitNews(absl::Duration timeout);
  // Asks for a Poll.
  void Wake();

  // Brings the view up to date. Returns FailedPrecondition while etcd has another cluster's state.
  absl::StatusOr<Liveness> Poll();
  // Returns the state that etcd took, which always has a new version. So an earlier Update of this
  // server that had failed can no longer take effect. Concurrent updates share one write.
  absl::StatusOr<StatePtr> Update(Change change);
  // Writes a new cluster's first state, unless etcd has one.
  absl::Status Found(ClusterState state);
  // Returns the error of the last write of the state, if that failed in the last few seconds.
  absl::Status write_error() const;

  // Takes this member's lease, or renews it. One thread at a time.
  absl::Status KeepAlive(uint64_t member, absl::Duration lease);
  // Puts the lease's key back if it has been deleted. It fails whenever etcd takes no writes.
  absl::Status RestoreAliveKey(uint64_t member);

 private:
  struct Pending {
    Change change;
    absl::StatusOr<StatePtr> result;
    bool done = false;
  };

  std::string AliveKey(uint64_t member) const;
  absl::Status Read();
  // Returns what etcd has to be given, when `in_etcd` is null or does not descend from `own`.
  absl::StatusOr<ClusterState> Reconcile(const ClusterState* in_etcd, const ClusterState& own)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);
  // Replaces the value `expected`, or with nullopt a missing key, and returns the new revision.
  // Returns nullopt if etcd has something else.
  absl::StatusOr<std::optional<int64_t>> Write(const std::optional<std::string>& expected,
                                               const ClusterState& next)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);
  void Adopt(StatePtr state, std::string bytes, int64_t revision);
  // Returns false if another server has changed the state first.
  absl::StatusOr<bool> TryCommit(const std::vector<Pending*>& batch);

  const std::unique_ptr<Etcd> etcd_;
  const std::string prefix_;
  const std::string key_;
  const bool restore_;
  std::atomic<int64_t> lease_ = 0;

  absl::Mutex commit_mutex_ ABSL_ACQUIRED_BEFORE(write_mutex_);
  absl::Mutex write_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  uint64_t writer_ ABSL_GUARDED_BY(write_mutex_) = RandomId();
  mutable absl::Mutex mutex_;
  StatePtr state_ ABSL_GUARDED_BY(mutex_);
  StatePtr latest_ ABSL_GUARDED_BY(mutex_);  // The saved state, until there is a view.
  // How etcd had the view, and when that was last checked.
  std::string bytes_ ABSL_GUARDED_BY(mutex_);
  int64_t revision_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time read_at_ ABSL_GUARDED_BY(mutex_);
  absl::Status write_error_ ABSL_GUARDED_BY(mutex_);
  absl::Time written_at_ ABSL_GUARDED_BY(mutex_);
  bool news_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Pending*> pending_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
