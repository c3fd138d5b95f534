// Where a shard's changes go.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "storage/store.h"

namespace rowbank::server {

// Every change that a Shard makes to its store passes through here. This class serves a shard that
// has one copy. A Term extends each call to the other copies, and fails it with Unavailable once
// this server is no longer the primary.
//
// Append, Commit, Write and Cut are for the store's writer. Any thread may call the rest.
class Journal {
 public:
  explicit Journal(std::shared_ptr<storage::Store> store) : store_(std::move(store)) {}
  virtual ~Journal() = default;

  storage::Store& store() const { return *store_; }

  // As those of the store.
  virtual absl::StatusOr<storage::LogCursor> Append(storage::Batch& batch,
                                                    const storage::WriteOptions& options);
  virtual void Commit(const storage::Batch& batch, const storage::LogCursor& cursor);
  absl::Status Write(storage::Batch& batch, const storage::WriteOptions& options = {});
  // Makes all that has been committed outlive a loss of power.
  virtual absl::Status Sync();

  // As those of the store, for the files of a snapshot.
  virtual absl::Status Cut(uint64_t snapshot);
  virtual absl::Status FinishCut(uint64_t snapshot);
  virtual absl::Status RemoveSnapshot(uint64_t snapshot);

  // Whether, at this moment, no other server can have changed the shard.
  virtual absl::Status CheckCurrent() { return absl::OkStatus(); }

 private:
  const std::shared_ptr<storage::Store> store_;
};

}  // namespace rowbank::server
