// How a primary that has restarted, or whose copy is in doubt, learns whether it may serve.
#pragma once

#include "absl/status/status.h"
#include "server/replication/replica.h"

namespace rowbank::server {

// Compares the replica's history with those of the copies that may be as new. `state` makes this
// server the primary. The result is:
//
//   OK                  The replica has every acknowledged write, and is now confirmed.
//   Cancelled           Another copy is newer, and has been made the primary.
//   Unavailable         A server that is up has yet to answer.
//   FailedPrecondition  A server that is down has to be heard from, or an operator has to decide.
//   DataLoss            Two copies have forked.
absl::Status CompareCopies(Replica& replica, const ClusterState& state);

// Stops the shard until its primary has compared its copy with that of `member`, which seems to
// have acknowledged writes that the primary lacks. It does nothing once `epoch` has ended.
absl::Status DemandComparison(const MemberContext& context, int index, uint64_t epoch,
                              uint64_t member);

}  // namespace rowbank::server
