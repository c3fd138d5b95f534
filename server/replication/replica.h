// One member's part in one shard: its copy, if it has one, and its term, if it is the primary.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/thread_pool.h"
#include "proto/frame.h"
#include "server/replication/context.h"
#include "server/replication/joiner.h"
#include "server/replication/replicated_journal.h"
#include "server/replication/staging.h"

namespace rowbank::server {

// The threads on which a member's Joiners run. There are few, to leave disks and network to calls.
struct JoinerPool {
  static constexpr int kSize = 2;
  std::atomic<int> busy = 0;
  ThreadPool threads{kSize};
};

// Thread-safe. The arguments of the constructor must outlive it.
class Replica {
 public:
  Replica(const MemberContext& context, int index, JoinerPool& joiners);

  // Opens the copy, if the directory has one. One that is damaged is reported, and later replaced.
  absl::Status Open();
  // The generation of its newest table. 0 without a copy.
  absl::StatusOr<uint32_t> LastGeneration();

  // What the state asks of this member, in replica_primary.cc.

  // Retires a term that the state has ended. It waits for nothing.
  void Observe(const ClusterState& state);
  // Takes the next step. It may wait for etcd and for other members. One thread at a time.
  void Step();
  // Ends its term for good. Returns the epoch, if the term ended with every follower level.
  std::optional<uint64_t> StepDown(absl::Duration timeout);

  std::shared_ptr<ReplicatedJournal> term() const;
  // False if it has no copy.
  bool Describe(const v1::DescribeCopiesRequest& request,
                v1::DescribeCopiesResponse::Copy& out) const;

  // The calls of a primary, in replica.cc.

  absl::Status Renew(const v1::CopyRef& ref, uint64_t position);
  absl::StatusOr<v1::GreetResponse> Greet(const v1::GreetRequest& request);
  absl::StatusOr<v1::LogPoint> Append(const v1::AppendRequest& request,
                                      wire::PayloadReader& records);
  absl::StatusOr<v1::LogPoint> Mirror(const v1::MirrorSnapshotsRequest& request);
  absl::Status Stage(const v1::StageRequest& request, std::string_view bytes);
  absl::StatusOr<v1::LogPoint> Install(const v1::InstallRequest& request);

 private:
  // Checks that the caller is the primary as of the latest state, and promises it a lease.
  absl::Status Admit(const v1::CopyRef& ref);
  // The same, for a call that may change the copy. It ends this member's own term.
  absl::Status Follow(const v1::CopyRef& ref) ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  absl::Status CheckMayReceive(const v1::CopyRef& ref) ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  // DataLoss if there is none that can be written to.
  absl::StatusOr<std::shared_ptr<storage::Store>> Copy() const;
  absl::Status OpenCopy();
  // It waits for all who have the store, so none of those may wait for writer_.
  void CloseCopy() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  void EndTerm() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  void DropObsoleteFiles();

  absl::Status Advance();
  absl::Status Resign(const absl::Status& cause);
  absl::StatusOr<std::shared_ptr<ReplicatedJournal>> Claim();
  absl::Status Lead(const std::shared_ptr<ReplicatedJournal>& term);
  // OutOfRange if the follower is ahead.
  absl::Status Match(ReplicatedJournal& term, Follower& follower);
  absl::Status DropUnkept(ReplicatedJournal& term);
  void StartJoiner(const std::shared_ptr<ReplicatedJournal>& term, const ClusterState& state);
  absl::Status HandOverIfWanted(ReplicatedJournal& term, const ClusterState& state);

  const MemberContext& context_;
  const int index_;
  JoinerPool& joiners_;
  std::atomic<bool> stopping_ = false;
  // For Step alone.
  std::string last_trouble_;
  absl::Status unservable_;  // Why the Shard could not be opened.

  // Without a term, its holder is the store's writer. It also guards the copy's directory.
  absl::Mutex writer_ ABSL_ACQUIRED_BEFORE(mutex_);
  Staging staging_ ABSL_GUARDED_BY(writer_);
  std::pair<uint64_t, uint64_t> attempt_ ABSL_GUARDED_BY(writer_);  // With its epoch.
  bool installed_ ABSL_GUARDED_BY(writer_) = false;                 // In that attempt.
  uint64_t last_cut_ ABSL_GUARDED_BY(writer_) = 0;
  std::atomic<bool> has_directory_ = false;
  std::atomic<bool> has_staged_ = false;

  mutable absl::Mutex mutex_;
  absl::Duration promised_until_ ABSL_GUARDED_BY(mutex_);
  // The one record that later followers may lack, if this member takes over.
  Records last_record_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<ReplicatedJournal> term_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Joiner> joiner_ ABSL_GUARDED_BY(mutex_);
  absl::Duration next_join_ ABSL_GUARDED_BY(mutex_);
  absl::Duration join_backoff_ ABSL_GUARDED_BY(mutex_);
  size_t failed_joins_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace rowbank::server
