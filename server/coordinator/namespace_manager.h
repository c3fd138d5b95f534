#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/periodic_task.h"
#include "server/catalog/quota.h"
#include "server/coordinator/catalog_committer.h"

namespace rowbank::server {

// Reports what the namespaces hold, and keeps them within their quotas of bytes and tables. While
// any has a quota of bytes, it adds up the shards' rows four times a second, and tells the shards
// which namespaces are full. Thread-safe. The arguments of the constructor must outlive it.
class NamespaceManager {
 public:
  NamespaceManager(CatalogCommitter& committer, const LocalShards& shards);

  absl::StatusOr<v1::ListNamespacesResponse> Find(const v1::FindNamespacesRequest& request,
                                                  const net::CallContext& context);
  absl::StatusOr<v1::NamespaceInfo> ChangeQuota(const v1::ChangeQuotaRequest& request,
                                                const net::CallContext& context);

  // Refuses a new table, live or staged, that would take the namespace past a quota. The caller
  // holds the committer's lock.
  absl::Status CheckRoomFor(const std::string& ns, const TableSpec& spec, const UsageKey& key,
                            const net::CallContext& context);

 private:
  // Also gives the shards the latest list of full namespaces.
  absl::StatusOr<std::map<std::string, Usage>> Measure(const std::set<std::string>& namespaces,
                                                       const net::CallContext& context);
  absl::Status UpdateFull(const net::CallContext& context);

  CatalogCommitter& committer_;
  const LocalShards& shards_;
  absl::Mutex update_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  absl::Mutex mutex_;
  v1::ShareUsageRequest report_ ABSL_GUARDED_BY(mutex_);
  PeriodicTask updater_;
};

}  // namespace rowbank::server
