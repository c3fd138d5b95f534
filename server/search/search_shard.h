// Answers SearchShard of inspection_shards.proto.
#pragma once

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowbank/v1/inspection_shards.pb.h"
#include "server/catalog/snapshot_files.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// Checks the request, and searches one page, which it ends well before `time_left` is over.
// `snapshot` is the one that the request names, or null. Thread-safe.
absl::StatusOr<v1::SearchShardResponse> SearchShard(Shard& shard, ShardSnapshot* snapshot,
                                                    const v1::SearchShardRequest& request,
                                                    absl::Duration time_left);

}  // namespace rowbank::server
