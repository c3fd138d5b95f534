#pragma once

#include "absl/status/statusor.h"
#include "server/coordinator/catalog_committer.h"
#include "server/coordinator/namespace_manager.h"

namespace rowbank::server {

// Refuses to let a frozen table be dropped or reset.
absl::Status CheckMayRemove(const ShardTable& table);

// Finds, creates, drops, alters and renames the cluster's live tables. Thread-safe. The arguments
// of the constructor must outlive it.
class CatalogManager {
 public:
  CatalogManager(CatalogCommitter& committer, NamespaceManager& namespaces)
      : committer_(committer), namespaces_(namespaces) {}

  absl::StatusOr<v1::FindTablesResponse> Find(const v1::FindTablesRequest& request,
                                              const net::CallContext& context);
  absl::StatusOr<v1::AddTableResponse> Add(const v1::AddTableRequest& request,
                                           const net::CallContext& context);
  // This one removes staged tables too.
  absl::StatusOr<v1::RemoveTableResponse> Remove(const v1::RemoveTableRequest& request,
                                                 const net::CallContext& context);
  absl::StatusOr<v1::AddTableResponse> Alter(const v1::AlterEntryRequest& request,
                                             const net::CallContext& context);
  absl::StatusOr<v1::AddTableResponse> Rename(const v1::RenameEntryRequest& request,
                                              const net::CallContext& context);

 private:
  CatalogCommitter& committer_;
  NamespaceManager& namespaces_;
};

}  // namespace rowbank::server
