// The event loop that sends the requests of an Exchange, and retries them.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "net/channels.h"
#include "net/router.h"

namespace rowbank::net {

// Implements Channels::Run. If shards can move and a request is refused or left unanswered, it asks
// the servers for their shard maps, and sends the request to the shard's new server.
absl::Status RunExchange(Router& router, const std::string& ns, const char* method,
                         Exchange& exchange, const CallContext& context);

}  // namespace rowbank::net
