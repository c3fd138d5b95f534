#pragma once

#include <cstdint>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/frame.h"
#include "server/replication/replica.h"

namespace rowbank::server {

// Answers the calls that a shard's primary makes to this server's replica, as replication.proto
// describes them. Each call that it takes extends the primary's lease. Thread-safe. The replica
// must outlive it.
class FollowerRole {
 public:
  explicit FollowerRole(Replica& replica) : replica_(replica), context_(replica.context()) {}

  // Takes the renewal at that index of the request.
  absl::Status Renew(const v1::RenewRequest& request, int index);
  absl::StatusOr<v1::GreetResponse> Greet(const v1::GreetRequest& request);
  absl::StatusOr<v1::LogPoint> Append(const v1::AppendRequest& request,
                                      wire::PayloadReader& records);
  absl::StatusOr<v1::LogPoint> MirrorSnapshots(const v1::MirrorSnapshotsRequest& request);
  absl::StatusOr<v1::StageResponse> Stage(const v1::StageRequest& request,
                                          wire::PayloadReader& payload);
  absl::StatusOr<v1::LogPoint> Install(const v1::InstallRequest& request);

  // This server must not serve the shard before this time of SinceBoot.
  absl::Duration promised_until() const;

 private:
  // Checks that the caller is the primary as of the latest state, and promises it a lease.
  absl::Status Admit(const v1::CopyRef& ref);
  // Admits a call that may change the replica, and ends this server's own time as the primary.
  absl::Status Follow(const v1::CopyRef& ref) ABSL_EXCLUSIVE_LOCKS_REQUIRED(replica_.writer_lock());
  // Admits a call that brings or installs files.
  absl::StatusOr<IncomingFiles*> Receive(const v1::CopyRef& ref)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(replica_.writer_lock());

  Replica& replica_;
  const MemberContext& context_;

  // The latest attempt to rebuild the replica, as its epoch and number, and whether that attempt
  // has replaced the store.
  std::pair<uint64_t, uint64_t> attempt_ ABSL_GUARDED_BY(replica_.writer_lock());
  bool installed_ ABSL_GUARDED_BY(replica_.writer_lock()) = false;
  uint64_t last_cut_ ABSL_GUARDED_BY(replica_.writer_lock()) = 0;

  mutable absl::Mutex mutex_;
  // The server's last run may have made a promise just before it ended.
  absl::Duration promised_until_ ABSL_GUARDED_BY(mutex_) = SinceBoot() + kPromise;
};

}  // namespace rowbank::server
