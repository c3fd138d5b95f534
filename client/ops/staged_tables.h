// Tables that appear whole or not at all.
//
//   Drafts drafts(cluster);
//   RB_ASSIGN_OR_RETURN(auto table, drafts.Add(spec, Replaces::Anything(), patience));
//   ... write to `table` like any other ...
//   RB_RETURN_IF_ERROR(drafts.Publish(patience));
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "client/engine/cluster.h"

namespace rowbank::client {

// What may have a draft's name when it is published, and is then dropped.
struct Replaces {
  // Publish fails with AlreadyExists if the name is taken.
  static Replaces Nothing() { return {}; }
  static Replaces Anything() { return {.anything = true}; }
  // Publish fails with NotFound if that table has gone.
  static Replaces Only(const RemoteTable& table) { return {.table_id = table.id()}; }

  bool anything = false;
  std::optional<uint64_t> table_id = {};
};

// Some tables that nobody can find until they are published, all by one change of the catalog. A
// thread of its own keeps their leases. Destroying it drops those that have not been published, as
// the cluster does by itself if this process dies. After a restart that may have lost rows, writes
// to a draft and Publish fail with FailedPrecondition or NotFound.
//
// For one thread at a time. The cluster must outlive it.
class StagedTables {
 public:
  explicit StagedTables(Cluster& cluster, absl::Duration lease = absl::Seconds(30));
  ~StagedTables();

  // An empty table. The result stays good once it has been published.
  absl::StatusOr<std::shared_ptr<RemoteTable>> Add(const TableSpec& spec, Replaces replaces,
                                                   const net::CallContext& context);

  // Call it once every write to the drafts has succeeded. After DeadlineExceeded or Cancelled they
  // may or may not have been published.
  absl::Status Publish(const net::CallContext& context);

 private:
  struct Draft {
    std::shared_ptr<RemoteTable> table;
    Replaces replaces;
  };

  std::vector<Draft> drafts() const;
  void KeepLeases();

  Cluster& cluster_;
  const absl::Duration lease_;
  mutable absl::Mutex mutex_;
  std::vector<Draft> drafts_ ABSL_GUARDED_BY(mutex_);
  absl::Notification stop_;
  std::thread keeper_;
};

}  // namespace rowbank::client
