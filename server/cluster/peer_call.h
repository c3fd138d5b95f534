// One request from the server of shard 0 to all the others.
#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/channels.h"
#include "server/cluster/placement.h"

namespace rowbank::server {

// Unavailable, and soon, if a server is away or silent for `timeout`: its own client tries again.
absl::Status CallPeers(const Placement& placement, const client::Channels& peers,
                       const char* method, const google::protobuf::MessageLite& request,
                       client::Broadcast::Decoder decode, absl::Duration timeout,
                       const client::Patience& patience);

}  // namespace rowbank::server
