// The calls of inspection_shards.proto, for one shard. They check the request. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/v1/inspection_shards.pb.h"
#include "server/catalog/snapshot_files.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// `snapshot` is the one that the request names, or null.
absl::StatusOr<v1::InspectRowsResponse> ReadRowStates(Shard& shard, ShardSnapshot* snapshot,
                                                      const v1::ReadRowStatesRequest& request);

// It ends the page well before `time_left` is over.
absl::StatusOr<v1::WalkShardResponse> WalkShard(Shard& shard, const v1::WalkShardRequest& request,
                                                absl::Duration time_left);

}  // namespace rowbank::server
