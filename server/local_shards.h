// The shards that one server hosts.
#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "core/thread_pool.h"
#include "server/data_directory.h"
#include "server/memory_plan.h"
#include "server/options.h"
#include "server/shard.h"
#include "server/sweep.h"
#include "storage/environment.h"
#include "storage/maintenance.h"

namespace rowbank::server {

// Opens them, keeps up their background work, and closes them. Thread-safe.
class LocalShards {
 public:
  // Makes the shards `own` if the directory is blank, and otherwise recovers them.
  static absl::StatusOr<std::unique_ptr<LocalShards>> Open(DataDirectory& directory,
                                                           std::vector<int> own,
                                                           const ServerOptions& options,
                                                           const MemoryPlan& memory);
  ~LocalShards();

  // InvalidArgument if the shard is not here.
  absl::StatusOr<Shard*> Find(uint32_t index) const;
  const std::vector<Shard*>& all() const { return all_; }

  // Calls `work` for each of [0, count), many at once: for work that waits for the disk.
  absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t)> work);

  absl::Status ChangeCatalog(const v1::ChangeCatalogRequest& request);

  // Checkpoints every shard, beside any other calls.
  absl::Status Checkpoint();
  // Checkpoints every shard. Nothing may be writing.
  absl::Status Close();

 private:
  LocalShards(const std::string& path, const ServerOptions& options, const MemoryPlan& memory)
      : environment_(path, memory.block_cache, options.file_system, options.direct_reads) {}

  void StopBackgroundWork();
  void ExpireClients();
  void TrimChanges();

  storage::Environment environment_;
  std::vector<std::unique_ptr<Shard>> by_index_;  // Null for those of other servers.
  std::vector<Shard*> all_;
  ThreadPool pool_{16};
  std::unique_ptr<storage::Maintenance> maintenance_;
  std::unique_ptr<Sweeper> sweeper_;
  absl::Notification stop_;
  std::thread expirer_;
  std::thread trimmer_;
};

}  // namespace rowbank::server
