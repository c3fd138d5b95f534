// Following all shards of a table, a few at a time.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/ops/shard_follower.h"
#include "rowbank/changes.h"
#include "rowbank/v1/change_shards.pb.h"

namespace rowbank::client {

// What bounds a stream's memory.
struct StreamLimits {
  size_t shards_at_once;  // A batch has a page of each.
  size_t ids_remembered;  // Across those shards, so that a pass returns each row only once.
};

// Implements ChangeReader, with one ShardFollower for each shard that is being read. One thread may
// use it at a time. The cluster must outlive it.
class ChangeStream {
 public:
  static absl::StatusOr<std::unique_ptr<ChangeStream>> Open(const Cluster& cluster,
                                                            std::shared_ptr<RemoteTable> table,
                                                            std::string_view since,
                                                            StreamLimits limits);

  absl::StatusOr<ChangeBatch> Next(const net::CallContext& context);

 private:
  struct Active {
    int shard;
    ShardFollower follower;
  };

  ChangeStream(const Cluster& cluster, std::shared_ptr<RemoteTable> table, StreamLimits limits)
      : cluster_(cluster), table_(std::move(table)), limits_(limits) {}

  v1::ChangePageRequest RequestTo(int shard) const;
  // Records the end of each shard's change log in the cursor, to follow from after the scan.
  absl::Status Begin(const net::CallContext& context);
  // Takes one page of each active shard.
  absl::Status Advance(const net::CallContext& context);

  const Cluster& cluster_;
  const std::shared_ptr<RemoteTable> table_;
  const StreamLimits limits_;
  v1::ChangeCursor cursor_;
  bool began_ = false;  // Begin ran in this pass, so the pass consists only of the scans.
  int next_shard_ = 0;  // The first shard that this pass has not started.
  std::vector<Active> active_;
  ChangeBatch batch_;  // The changes that cursor_ covers, but that Next has not yet returned.
};

}  // namespace rowbank::client
