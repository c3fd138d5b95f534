// Tells whether one state of the cluster descends from another, as after etcd was restored from a
// backup, and joins two that have forked.
#pragma once

#include <cstdint>

#include "server/cluster/state.h"

namespace rowbank::server {

// Gives the state its next version. No writer may stamp two states of which neither descends from
// the other.
void Stamp(ClusterState& state, uint64_t writer);

// A state is its own ancestor. One from before the writers that `later` remembers is taken for one.
bool IsAncestor(const ClusterState& earlier, const ClusterState& later);

// Returns a state that, once stamped, descends from both. Where they disagree about a shard, the
// copies that either counts on have to be compared before it is served again.
ClusterState Merge(const ClusterState& in_etcd, const ClusterState& own);

// Returns the state to give to an etcd that has none. It may be a clone's, so it has a new origin
// and trusts no member's address.
ClusterState Restored(ClusterState saved);

}  // namespace rowbank::server
