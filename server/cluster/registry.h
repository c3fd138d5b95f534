// A server's view of the cluster's state in etcd, and its way to change that.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cluster/state.h"
#include "server/etcd/etcd.h"

namespace rowbank::server {

using StatePtr = std::shared_ptr<const ClusterState>;

// Under its prefix etcd has the key "state", and "alive/ID" for each member that holds a lease. The
// view only moves forward: if etcd has gone back, every call from then on fails with DataLoss,
// since that other history may come to have higher versions too. Thread-safe.
class Registry {
 public:
  // Edits the state, or returns an error, which Update then returns with the state unchanged. It
  // may be called several times, on any thread, and must not wait.
  using Change = std::function<absl::Status(ClusterState&)>;

  struct Liveness {
    std::vector<uint64_t> alive;  // The members that hold a lease, oldest lease first.
    StatePtr state;               // As of the same moment, or null if it has changed since.
  };

  // A state whose version is below `oldest` is refused.
  Registry(std::unique_ptr<Etcd> etcd, std::string prefix, uint64_t oldest);

  // Returns null until a state has been read or written.
  StatePtr state() const;
  // Asks for a Poll if the view is behind `version`, and returns whether it gets there in time.
  bool AwaitVersion(uint64_t version, absl::Duration timeout);
  // Waits until somebody asks for a Poll, or the view has changed since this was last called.
  void AwaitNews(absl::Duration timeout);
  // Asks for a Poll.
  void Wake();

  // Brings the view up to date.
  absl::StatusOr<Liveness> Poll();
  // Returns the state that etcd took, which always has a new version. So an earlier Update of this
  // server that had failed can no longer take effect. Concurrent updates share one write.
  absl::StatusOr<StatePtr> Update(Change change);
  // Writes a whole state, unless etcd has one of that version or a later one.
  absl::Status PutIfNewer(const ClusterState& state);

  // Takes this member's lease, or renews it. One thread at a time.
  absl::Status KeepAlive(uint64_t member, absl::Duration lease);

 private:
  struct Pending {
    Change change;
    absl::StatusOr<StatePtr> result;
    bool done = false;
  };

  absl::Status Read();
  // Returns the first error that it was ever given, or OK.
  absl::Status Refusal(const absl::Status& status = absl::OkStatus());
  void Adopt(ClusterState state, int64_t revision);
  // Returns false if another server has changed the state first.
  absl::StatusOr<bool> TryCommit(const std::vector<Pending*>& batch);

  const std::unique_ptr<Etcd> etcd_;
  const std::string prefix_;
  const std::string key_;
  int64_t lease_ = 0;

  absl::Mutex commit_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable absl::Mutex mutex_;
  StatePtr state_ ABSL_GUARDED_BY(mutex_);
  int64_t revision_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t version_ ABSL_GUARDED_BY(mutex_);  // The highest that has been seen.
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  bool news_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Pending*> pending_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
