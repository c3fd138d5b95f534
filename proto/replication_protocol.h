// What both ends of replication.proto and cluster.proto must agree on, beyond the messages.
#pragma once

#include <cstddef>

#include "proto/rpcs.h"

namespace rowbank::wire {

// The largest payload of an Append or a Stage. A longer record goes alone, to AppendLong.
inline constexpr size_t kMaxShippedBytes = size_t{2} << 20;

inline constexpr int kMaxReplicas = 7;

}  // namespace rowbank::wire
