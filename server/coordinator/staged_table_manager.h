#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/periodic_task.h"
#include "server/coordinator/catalog_committer.h"
#include "server/coordinator/leases.h"
#include "server/coordinator/namespace_manager.h"

namespace rowbank::server {

// A staged table is hidden while a client fills it, and is then published under its name in one
// step. The client holds a lease on it meanwhile, and the table is dropped in the background if
// that runs out. A temporary table needs its lease after it is published too. Thread-safe. The
// arguments of the constructor must outlive it.
class StagedTableManager {
 public:
  StagedTableManager(CatalogCommitter& committer, NamespaceManager& namespaces);

  absl::StatusOr<v1::AddTableResponse> Add(const v1::AddTableRequest& request,
                                           const net::CallContext& context);
  absl::StatusOr<v1::KeepDraftsResponse> Keep(const v1::KeepDraftsRequest& request,
                                              const net::CallContext& context);
  absl::StatusOr<v1::PublishDraftsResponse> Publish(const v1::PublishDraftsRequest& request,
                                                    const net::CallContext& context);

 private:
  std::vector<uint32_t> Abandoned();
  void DropAbandoned();

  CatalogCommitter& committer_;
  NamespaceManager& namespaces_;
  Leases leases_;
  PeriodicTask sweeper_;
};

}  // namespace rowbank::server
