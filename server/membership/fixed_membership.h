// How servers that were started with --peers become a cluster.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "net/channels.h"
#include "server/config/placement.h"

namespace rowbank::server {

// Asks every other server who its shards are, for as long as that takes, and returns the identity
// of every shard. `identities` has this server's. Each server does so once, at its first start,
// and records the result.
//
// So a server that asks, and finds that the others know other shards in its place, has lost its
// data. It gets DataLoss, where it would otherwise serve trained rows as fresh ones.
absl::StatusOr<std::vector<uint64_t>> MeetPeers(const Placement& placement,
                                                const net::Channels& peers,
                                                std::vector<uint64_t> identities,
                                                const std::function<bool()>& interrupted);

// Every server that knows all identities arrives at the same id.
uint64_t ClusterIdOf(std::span<const uint64_t> identities);

}  // namespace rowbank::server
