#pragma once

#include "server/membership/membership.h"
#include "server/rpc/method_table.h"

namespace rowbank::server {

// Adds the methods by which servers find one another and replicate their shards, and by which
// clients and operators learn and change where the shards are. `membership` must outlive the calls.
void AddClusterMethods(Membership& membership, MethodTable& methods);

}  // namespace rowbank::server
