// Where the copies ought to be, and who takes over from a primary that is down.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/cluster/state.h"

namespace rowbank::server {

// These only change a state, so they need no etcd and no clock. The primaries carry out the plan.

// Replaces the copies of members that are draining or have been given up on, and evens out the
// copies and the primaries. Returns whether it has changed anything, which a second call does not.
bool Place(ClusterState& state);

// Notes who is up, given the members that hold a lease, promotes copies that are in sync, gives up
// on members that have been down for `rebuild_after`, and places.
void Plan(ClusterState& state, std::span<const uint64_t> alive, absl::Time now,
          absl::Duration rebuild_after);

// Has the next Plan replace a member that is down without waiting for it.
void GiveUpOn(MemberState& member);

// These carry out an operator's requests, and place the replicas anew.
absl::Status Drain(ClusterState& state, const std::string& address, bool cancel);
absl::Status Rebalance(ClusterState& state, uint32_t replicas);

}  // namespace rowbank::server
