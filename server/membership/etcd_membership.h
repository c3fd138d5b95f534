// The calls of cluster.proto.
#pragma once

#include "absl/status/statusor.h"
#include "net/dialer.h"
#include "rowbank/v1/cluster.pb.h"
#include "rowbank/v1/rowbank.pb.h"
#include "rowbank/v1/server.pb.h"

namespace rowbank::server {

class Member;

// These ask every server that may be up, and wait a second for it at most.
v1::ClusterStatus StatusOfCluster(const Member& member);
v1::ClusterStatus StatusOfFixedCluster(const v1::ShardMap& map, const net::Dialer& dialer);
// It asks no other server.
v1::ReplicationStatus Summarize(const Member& member);

// `member` is null in a cluster without etcd, which refuses them.
absl::StatusOr<v1::DrainServerResponse> DrainServer(Member* member,
                                                    const v1::DrainServerRequest& request);
absl::StatusOr<v1::RebalanceResponse> Rebalance(Member* member,
                                                const v1::RebalanceRequest& request);
absl::StatusOr<v1::PromoteCopiesResponse> PromoteCopies(Member* member);

}  // namespace rowbank::server
