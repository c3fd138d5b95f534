#pragma once

#include "absl/status/status.h"
#include "server/replication/replica.h"

namespace rowbank::server {

// If this server is the shard's primary and copies have left the in-sync set, this logs a marker,
// and raises the shard's floor in etcd to the last write. Nobody need wait for those copies after
// that. It waits for the followers like any write, so it must not run where they are dropped.
absl::Status RaiseFloor(Replica& replica);

}  // namespace rowbank::server
