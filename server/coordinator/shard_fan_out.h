// One request from the primary of shard 0 to the primaries of all shards.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "net/channels.h"
#include "net/shard_broadcast.h"
#include "server/node/local_shards.h"

namespace rowbank::server {

// Divides the shards, at the moment that it is made, into those that this server serves and the
// rest. `channels` are those of the cluster's map. It is not thread-safe.
class ShardFanOut {
 public:
  ShardFanOut(const LocalShards& shards, const net::Channels& channels);

  bool alone() const { return elsewhere_.empty(); }

  // Returns the request, addressed to this server's shards.
  template <typename Request>
  Request Here(Request request) const {
    request.mutable_shards()->Assign(here_.begin(), here_.end());
    return request;
  }

  // Sends the request to the other shards. Returns Unavailable soon if a server is away, or silent
  // for `timeout`, so that the caller's own client tries again.
  template <typename Request>
  absl::Status Call(const char* method, const Request& request, net::Broadcast::Decoder decode,
                    absl::Duration timeout, const net::CallContext& context) const {
    if (alone()) return absl::OkStatus();
    net::ShardBroadcast exchange(channels_, elsewhere_, request, std::move(decode));
    return Run(method, exchange, timeout, context);
  }

 private:
  absl::Status Run(const char* method, net::Exchange& exchange, absl::Duration timeout,
                   const net::CallContext& context) const;

  const net::Channels& channels_;
  std::vector<int> here_;
  std::vector<int> elsewhere_;
};

}  // namespace rowbank::server
