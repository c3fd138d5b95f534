// What both ends of replication.proto and cluster.proto must agree on, beyond the messages.
#pragma once

#include <cstddef>

namespace rowbank::wire {

inline constexpr char kGetClusterStatus[] = "/rowbank.v1.Cluster/GetClusterStatus";
inline constexpr char kDrainServer[] = "/rowbank.v1.Cluster/DrainServer";
inline constexpr char kRebalance[] = "/rowbank.v1.Cluster/Rebalance";
inline constexpr char kPromoteCopies[] = "/rowbank.v1.Cluster/PromoteCopies";

inline constexpr char kGreet[] = "/rowbank.v1.Replication/Greet";
inline constexpr char kRenew[] = "/rowbank.v1.Replication/Renew";
inline constexpr char kAppend[] = "/rowbank.v1.Replication/Append";
inline constexpr char kAppendLong[] = "/rowbank.v1.Replication/AppendLong";
inline constexpr char kMirrorSnapshots[] = "/rowbank.v1.Replication/MirrorSnapshots";
inline constexpr char kStage[] = "/rowbank.v1.Replication/Stage";
inline constexpr char kInstall[] = "/rowbank.v1.Replication/Install";
inline constexpr char kDescribeCopies[] = "/rowbank.v1.Replication/DescribeCopies";

// Of an Append or a Stage. A record that is longer goes alone, to AppendLong.
inline constexpr size_t kMaxShippedBytes = size_t{2} << 20;

inline constexpr int kMaxReplicas = 7;

}  // namespace rowbank::wire
