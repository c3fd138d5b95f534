#pragma once

#include "absl/status/statusor.h"
#include "server/coordinator/catalog_committer.h"

namespace rowbank::server {

// Refuses to let a frozen table be dropped or reset.
absl::Status CheckMayRemove(const ShardTable& table);

// Finds, creates, drops and alters the cluster's live tables. Thread-safe. The committer must
// outlive it.
class CatalogManager {
 public:
  explicit CatalogManager(CatalogCommitter& committer) : committer_(committer) {}

  absl::StatusOr<v1::FindTablesResponse> Find(const v1::FindTablesRequest& request,
                                              const net::CallContext& context);
  absl::StatusOr<v1::AddTableResponse> Add(const v1::AddTableRequest& request,
                                           const net::CallContext& context);
  // This one removes staged tables too.
  absl::StatusOr<v1::RemoveTableResponse> Remove(const v1::RemoveTableRequest& request,
                                                 const net::CallContext& context);
  absl::StatusOr<v1::AddTableResponse> Alter(const v1::AlterEntryRequest& request,
                                             const net::CallContext& context);

 private:
  CatalogCommitter& committer_;
};

}  // namespace rowbank::server
