// Serves a shard's lists of changes to followers, and trims them. Nothing here fills the cache or
// holds a lock for long.
#pragma once

#include "absl/status/statusor.h"
#include "rowbank/v1/change_shards.pb.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// Answers the call of change_shards.proto. It waits until everything in the page is on disk, but
// holds up no write meanwhile. Any thread may call it.
absl::StatusOr<v1::ChangePage> ReadChangePage(Shard& shard, const v1::ChangePageRequest& request);

// Deletes the changes that are older than their table keeps them. One thread at a time may call it.
absl::Status TrimChanges(Shard& shard);

}  // namespace rowbank::server
