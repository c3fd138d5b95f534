// Pruning. The shards block writes to the table, count its entries by rank until the rank of the
// last survivor is known, and copy the survivors to a staged table. No value leaves its shard.
#pragma once

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "rowbank/sparse.h"

namespace rowbank::client {

// Implements Bank::Prune, but does not flush the connection's writes.
absl::StatusOr<FoundTable> Prune(Cluster& cluster, const RemoteTable& table, const Keep& keep,
                                 const net::CallContext& context);

}  // namespace rowbank::client
