// Tables that appear whole or not at all.
//
//   StagedTables staging(cluster);
//   RB_ASSIGN_OR_RETURN(auto table, staging.Add(spec, Replaces::Anything(), context));
//   ... write to `table` like any other ...
//   RB_RETURN_IF_ERROR(staging.Publish(context));
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/engine/cluster.h"
#include "core/periodic_task.h"

namespace rowbank::client {

// Says which existing table of the same name a staged table may replace when it is published.
struct Replaces {
  // Publish fails with AlreadyExists if the name is taken.
  static Replaces Nothing() { return {}; }
  static Replaces Anything() { return {.anything = true}; }
  // Publish fails with NotFound if that table has gone.
  static Replaces Only(const RemoteTable& table) { return {.table_id = table.id()}; }

  bool anything = false;
  std::optional<uint64_t> table_id = {};
};

// A set of tables that no other client can find until one change of the catalog publishes them all.
// A background thread renews their leases. The destructor drops the unpublished tables, and if this
// process dies the cluster drops them when the leases run out. After a server's restart that may
// have lost rows, writes to them and Publish fail with FailedPrecondition or NotFound.
//
// One thread may use it at a time. The cluster must outlive it.
class StagedTables {
 public:
  explicit StagedTables(Cluster& cluster, absl::Duration lease = absl::Seconds(30));
  ~StagedTables();

  // Stages an empty table. The result stays valid after the table is published. A `temporary` one
  // then lasts for as long as the connection keeps it: see TableUses.
  absl::StatusOr<std::shared_ptr<RemoteTable>> Add(const TableSpec& spec, Replaces replaces,
                                                   const net::CallContext& context,
                                                   bool temporary = false);

  // Call it once every write to the tables has succeeded. After DeadlineExceeded or Cancelled they
  // may or may not have been published.
  absl::Status Publish(const net::CallContext& context);

 private:
  struct Entry {
    std::shared_ptr<RemoteTable> table;
    Replaces replaces;
  };

  std::vector<Entry> entries() const;
  void RenewLeases();

  Cluster& cluster_;
  const absl::Duration lease_;
  mutable absl::Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  PeriodicTask renewal_;
};

}  // namespace rowbank::client
