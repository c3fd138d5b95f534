// Creating, finding, altering and dropping tables, for the whole cluster.
#pragma once

#include <cstdint>
#include <span>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "net/channels.h"
#include "rowbank/v1/shards.pb.h"
#include "server/coordinator/leases.h"
#include "server/node/local_shards.h"

namespace rowbank::server {

// Runs on the primary of shard 0. A change happens when shard 0 has synced it; then it is spread to
// every other shard. Each call first finishes a change that was cut short, so no shard is ever
// more than one behind, and no client gets a handle that some shard would not know.
//
// While another server is away, calls that need it fail with Unavailable, and clients try again.
// No change begins once its caller has run out of patience.
// Thread-safe. The arguments of the constructor must outlive it.
class CatalogManager {
 public:
  CatalogManager(LocalShards& shards, Shard& first, const net::Channels& peers,
                 uint64_t cluster_id);
  ~CatalogManager();

  absl::StatusOr<v1::FindTablesResponse> Find(const v1::FindTablesRequest& request,
                                              const net::CallContext& context);
  absl::StatusOr<v1::AddTableResponse> Add(const v1::AddTableRequest& request,
                                           const net::CallContext& context);
  absl::StatusOr<v1::RemoveTableResponse> Remove(const v1::RemoveTableRequest& request,
                                                 const net::CallContext& context);
  absl::StatusOr<v1::AddTableResponse> Alter(const v1::AlterEntryRequest& request,
                                             const net::CallContext& context);
  absl::StatusOr<v1::KeepDraftsResponse> Keep(const v1::KeepDraftsRequest& request,
                                              const net::CallContext& context);
  absl::StatusOr<v1::PublishDraftsResponse> Publish(const v1::PublishDraftsRequest& request,
                                                    const net::CallContext& context);

  // Runs `work` while every shard has the same catalog and nothing changes it. If `work` fills in
  // the change that it is given, that is then made.
  absl::Status Transact(const net::CallContext& context,
                        absl::FunctionRef<absl::Status(v1::CatalogChange&)> work);

  // Ends the dropping of abandoned drafts, which writes to the shards. Call it before they close.
  void StopSweeping();

 private:
  absl::StatusOr<v1::AddTableResponse> AddDraft(const v1::AddTableRequest& request,
                                                const TableSpec& spec,
                                                const net::CallContext& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Sweep();
  std::vector<uint32_t> AbandonedDrafts();
  absl::Status Finish(const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Spread(const net::CallContext& context, std::span<const uint32_t> sealed = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Decide(v1::CatalogChange change, const net::CallContext& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  LocalShards& shards_;
  Shard& first_;
  const net::Channels& peers_;
  const uint64_t cluster_id_;
  absl::Mutex mutex_;
  bool spread_ ABSL_GUARDED_BY(mutex_) = false;  // Every shard is known to have the last change.
  Leases leases_;
  absl::Notification stop_;
  std::thread sweeper_;
};

}  // namespace rowbank::server
