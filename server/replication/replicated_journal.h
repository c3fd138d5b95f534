// One epoch of being a shard's primary.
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
#include "server/replication/follower.h"

namespace rowbank::server {

using Followers = std::vector<std::shared_ptr<Follower>>;

// A change is logged here, then on each follower in turn, and only then committed. A follower that
// does not answer is waited for until it is dropped. One change is under way at a time, so copies
// differ by a record at most.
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
  absl::Status FinishCut(uint64_t snapshot) override;
  absl::Status RemoveSnapshot(uint64_t snapshot) override;
  absl::Status CheckCurrent() override;

  int index() const { return index_; }
  uint64_t epoch() const { return epoch_; }
  // For a member that is to be called as of that state.
  std::shared_ptr<Follower> MakeFollower(uint64_t member, const ClusterState& state);
  Followers followers() const;
  // As CheckCurrent, but it does not count as a call.
  bool is_serving() const { return Readiness(/*leased=*/true).ok(); }
  // Whether a call has needed the followers lately. An idle shard keeps those that are away.
  bool is_in_use() const;
  // Rises with each snapshot that is cut or removed.
  uint64_t snapshot_changes() const { return snapshot_changes_; }

  // Holds back changes, if the one under way ends in time. All followers are then level.
  bool Pause(absl::Duration timeout);
  void Resume();
  // While paused: has every later record go to `spool` too, and to `follower` instead of a spool.
  void Tap(std::shared_ptr<CatchUpLog> catch_up_log);
  void Attach(std::shared_ptr<Follower> follower);
  // Once etcd has taken it out.
  void Drop(Follower& follower);

  // Withdraws the shard. It waits for nothing.
  void Retire();
  bool is_retired() const { return retired_; }
  // After that: waits until the store has no writer.
  void AwaitWriter();

 private:
  using Send = absl::FunctionRef<absl::Status(Follower&, const net::CallContext&)>;

  absl::Status Readiness(bool leased) const;
  absl::Status RetiredError() const;
  absl::Status BeginChange();
  void EndChange();
  // Returns once each follower has taken the call or has been dropped, or the term is retired.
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
  bool changing_ ABSL_GUARDED_BY(mutex_) = false;
  bool paused_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace rowbank::server
