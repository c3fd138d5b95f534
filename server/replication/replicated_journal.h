#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "server/catalog/journal.h"
#include "server/replication/catch_up_log.h"
#include "server/replication/context.h"
#include "server/replication/remote_follower.h"

namespace rowbank::server {

using Followers = std::vector<std::shared_ptr<RemoteFollower>>;

// The journal of a shard's primary, for one epoch. A change is logged here, then on each follower
// in turn, and only then committed. It waits for an unresponsive follower until that has been
// removed from the in-sync set. One change is under way at a time, so replicas differ by a record
// at most.
//
//   matching --every follower is matched, and the last primary's lease has ended--> serving
//   serving <--Pause, Resume--> paused
//   any --Retire--> retired
//
// Thread-safe. The context must outlive it.
class ReplicatedJournal final : public Journal {
 public:
  // `state` is the one that gave this server the epoch. It serves from `start` of SinceBoot.
  ReplicatedJournal(const MemberContext& context, int index, std::shared_ptr<storage::Store> store,
                    const ClusterState& state, absl::Duration start);

  absl::StatusOr<storage::LogCursor> Append(storage::Batch& batch,
                                            const storage::WriteOptions& options) override;
  void Commit(const storage::Batch& batch, const storage::LogCursor& cursor) override;
  absl::Status Sync() override;
  absl::Status Cut(uint64_t snapshot) override;
  absl::Status FinishCut(uint64_t snapshot, std::span<const uint32_t> trim_to) override;
  absl::Status RemoveSnapshot(uint64_t snapshot) override;
  absl::Status CheckCurrent() override;
  bool IsOnOneRelease() const override;

  int index() const { return index_; }
  uint64_t epoch() const { return epoch_; }
  // Returns the shard's history. It ends with this epoch's term even before that has a record.
  absl::StatusOr<v1::History> History() const;
  // Returns an error if it has retired so that a follower whose disk has room can take over.
  absl::Status disk_error() const;
  // Makes a handle whose calls require the member to have read `state`.
  std::shared_ptr<RemoteFollower> MakeFollower(uint64_t member, const ClusterState& state);
  Followers followers() const;
  // Whether CheckCurrent would succeed. Unlike that, it does not mark the shard as in use.
  bool is_serving() const { return Readiness(/*leased=*/true).ok(); }
  // Whether a call has needed the followers lately. An idle shard keeps those that are away.
  bool is_in_use() const;
  // Rises with each snapshot that is cut or removed.
  uint64_t snapshot_changes() const { return snapshot_changes_; }

  // Holds back changes, and returns true, if the one under way ends in time. Every follower then
  // has every record.
  bool Pause(absl::Duration timeout);
  void Resume();
  // Call these two while paused. The first sends every later record to `catch_up_log` too, until it
  // is called with null. The second sends them to `follower` instead.
  void CopyRecordsTo(std::shared_ptr<CatchUpLog> catch_up_log);
  void Attach(std::shared_ptr<RemoteFollower> follower);
  // Call it once the follower has left the in-sync set in etcd.
  void Drop(RemoteFollower& follower);

  // Stops serving the shard for good. It waits for nothing.
  void Retire();
  bool is_retired() const { return retired_; }
  // Waits until the change under way has ended. Call it after Retire.
  void AwaitWriter();

 private:
  using Send = absl::FunctionRef<absl::Status(RemoteFollower&, const net::CallContext&)>;

  absl::Status Readiness(bool leased) const;
  absl::Status RetiredError() const;
  absl::Status BeginChange();
  void EndChange();
  // Returns once each follower has taken the call or has been dropped, or the journal is retired.
  absl::Status OnEach(Send send);
  absl::Status Mirror(const v1::MirrorSnapshotsRequest& request);

  const MemberContext& context_;
  const int index_;
  const uint64_t epoch_;
  const absl::Duration start_;
  std::atomic<bool> retired_ = false;
  std::atomic<int64_t> used_at_ = INT64_MIN / 2;  // In milliseconds of SinceBoot.
  std::atomic<uint64_t> attempts_ = 0;
  std::atomic<uint64_t> snapshot_changes_ = 0;

  mutable absl::Mutex mutex_;
  // Every member that etcd has, or may have, in sync at this epoch, in the same order.
  Followers followers_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<CatchUpLog> catch_up_log_ ABSL_GUARDED_BY(mutex_);
  absl::Status disk_error_ ABSL_GUARDED_BY(mutex_);
  bool changing_ ABSL_GUARDED_BY(mutex_) = false;
  bool paused_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace rowbank::server
