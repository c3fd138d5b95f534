#pragma once

#include "absl/status/statusor.h"
#include "rowbank/v1/sparse_shards.pb.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// Runs one page of one pass of a prune. It first holds the table, so that writes to it are refused
// for as long as the prune's staged table exists. Any thread may call it.
absl::StatusOr<v1::PruneShardResponse> PruneShard(Shard& shard,
                                                  const v1::PruneShardRequest& request);

}  // namespace rowbank::server
