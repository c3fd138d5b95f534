#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/replication/context.h"
#include "server/replication/incoming_files.h"
#include "server/replication/replicated_journal.h"

namespace rowbank::server {

// This server's copy of one shard, which it may or may not have. A PrimaryRole and a FollowerRole
// take turns to write to it. While there is a journal, all writes go through that. Otherwise the
// writer is whoever holds writer_lock(). Thread-safe. The context must outlive it.
class Replica {
 public:
  Replica(const MemberContext& context, int index);

  const MemberContext& context() const { return context_; }
  int index() const { return index_; }
  std::string path() const { return context_.shards.directory().ShardPath(index_); }
  // It also guards the replica's directory.
  absl::Mutex& writer_lock() ABSL_LOCK_RETURNED(writer_) { return writer_; }

  // Opens the store, if the directory has one. One that is damaged is reported, and later replaced.
  absl::Status Open();
  // Returns the generation of the newest table, or 0 if there is no store.
  absl::StatusOr<uint32_t> LastGeneration();
  // Returns DataLoss if there is no store that can be written to.
  absl::StatusOr<std::shared_ptr<storage::Store>> WritableStore() const;
  // By the latest state that this server has read.
  bool IsInSync() const;
  // Returns DataLoss if there is no store.
  absl::StatusOr<v1::History> History() const;

  // A directory may have been put back to an older copy while its server was stopped. So a replica
  // is known to have every acknowledged write only once this run has had that confirmed, at some
  // epoch, by the primary or by a comparison with the other copies.
  void Confirm(uint64_t epoch) { confirmed_at_ = static_cast<int64_t>(epoch); }
  bool IsConfirmed(const ClusterState& state) const;
  // Whether the store lacked a snapshot when it was opened, and no primary has yet been told.
  bool has_unreported_loss() const { return has_unreported_loss_; }
  void NoteSnapshotsReported() { has_unreported_loss_ = false; }
  // A primary of release 0.1.0 confirms no copy of a shard that has never been written.
  bool AwaitsFirstWrite(const ClusterState& state) const;

  // Calls `read` with the store, or with null if that is not open. Meanwhile the directory is
  // neither replaced nor deleted.
  void Hold(absl::FunctionRef<void(storage::Store*)> read) ABSL_LOCKS_EXCLUDED(writer_);
  // Waits for everyone who has the store, so none of them may wait for the writer's lock.
  void Close() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);

  // Returns null unless this server is the primary, or was until a moment ago.
  std::shared_ptr<ReplicatedJournal> journal() const;
  void SetJournal(std::shared_ptr<ReplicatedJournal> journal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  // Retires the journal, if there is one, and waits for its write under way.
  void EndJournal() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);

  // The record that was last received. Later followers may lack it, if this server takes over.
  LogRecords last_record() const;
  void SetLastRecord(LogRecords record);

  // Returns where a primary's files go. They stay until one of the two Drop methods removes them.
  IncomingFiles& BeginReceiving() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  // Replaces the store with one that is made of those files.
  absl::Status Replace(const v1::InstallRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  void DropIncomingFiles() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  // Returns ResourceExhausted unless there is room for files of that size. It deletes the store,
  // which they are to replace, if that makes room.
  absl::Status MakeRoom(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);
  // Deletes the store and the incoming files, if the cluster's state has no more use for them and
  // the primary has all of the store's writes.
  void DropObsoleteFiles();

 private:
  absl::Status OpenStore();
  absl::Status CheckSuperseded(const ClusterState& state) const;
  absl::Status DeleteStore() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_);

  const MemberContext& context_;
  const int index_;

  absl::Mutex writer_ ABSL_ACQUIRED_BEFORE(mutex_);
  IncomingFiles incoming_ ABSL_GUARDED_BY(writer_);
  std::atomic<bool> has_directory_ = false;
  std::atomic<bool> has_incoming_ = false;
  std::atomic<bool> has_unreported_loss_ = false;
  std::atomic<int64_t> confirmed_at_ = -1;

  mutable absl::Mutex mutex_;
  LogRecords last_record_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<ReplicatedJournal> journal_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
