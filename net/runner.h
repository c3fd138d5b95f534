// One run of an exchange.
#pragma once

#include "absl/status/status.h"
#include "net/channels.h"
#include "net/router.h"

namespace rowbank::net {

// As Channels::Run. In a cluster that changes, a request that is refused or left unanswered has it
// ask the servers for their maps, and then follow its shard.
absl::Status RunExchange(Router& router, const char* method, Exchange& exchange,
                         const CallContext& context);

}  // namespace rowbank::net
