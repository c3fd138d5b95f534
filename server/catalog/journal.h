// The path from a shard to its store, which replication can extend.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "rowbank/v1/history.pb.h"
#include "storage/store.h"

namespace rowbank::server {

// Every change that a Shard makes to its store passes through here. This class serves a shard that
// has one replica. ReplicatedJournal extends each call to the other replicas, and fails it with
// Unavailable once this server is no longer the primary. It shares ownership of the store.
//
// Only the shard's writer may call Append, Commit, Write and Cut. Any thread may call the rest.
class Journal {
 public:
  explicit Journal(std::shared_ptr<storage::Store> store) : store_(std::move(store)) {}
  virtual ~Journal() = default;

  storage::Store& store() const { return *store_; }

  // Append logs a batch, Commit makes it visible to readers, and Write does both. An empty batch
  // becomes a marker of the history.
  virtual absl::StatusOr<storage::LogCursor> Append(storage::Batch& batch,
                                                    const storage::WriteOptions& options) {
    return AppendToStore(batch, options);
  }
  virtual void Commit(const storage::Batch& batch, const storage::LogCursor& cursor) {
    store_->Commit(batch, cursor);
  }
  absl::Status Write(storage::Batch& batch, const storage::WriteOptions& options = {});
  // Makes every committed batch survive a loss of power.
  virtual absl::Status Sync();

  // Returns the last commit, which must be one of this journal's.
  v1::HistoryPoint LastCommit() const;
  // Returns wire::LostWritesError unless the shard has each of these records.
  absl::Status CheckHas(const google::protobuf::RepeatedPtrField<v1::HistoryPoint>& points) const;
  // Whether every server that may get the shard has this build's arithmetic and protocol, and so
  // takes records of gradients and writes that are synced later.
  virtual bool IsOnOneRelease() const { return true; }

  // Cut marks the last commit as a snapshot's state. FinishCut waits until its files are on disk.
  // Unless `trim_to` is empty, they need hold only the tables of those generations.
  virtual absl::Status Cut(uint64_t snapshot);
  virtual absl::Status FinishCut(uint64_t snapshot, std::span<const uint32_t> trim_to);
  virtual absl::Status RemoveSnapshot(uint64_t snapshot);

  // Fails if another server may have become the primary and changed the shard.
  virtual absl::Status CheckCurrent() { return absl::OkStatus(); }

 protected:
  // Each journal's records are one term of the shard's history, which the first of them begins.
  absl::StatusOr<storage::LogCursor> AppendToStore(storage::Batch& batch,
                                                   const storage::WriteOptions& options);

 private:
  const std::shared_ptr<storage::Store> store_;
  std::atomic<uint64_t> term_tag_ = 0;  // It is 0 until the term has a record.
};

}  // namespace rowbank::server
