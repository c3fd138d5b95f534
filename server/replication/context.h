#pragma once

#include <cstdint>
#include <ctime>
#include <functional>

#include "absl/time/time.h"
#include "rowbank/v1/replication.pb.h"
#include "server/cluster/registry.h"
#include "server/node/local_shards.h"
#include "server/replication/member_channels.h"

namespace rowbank::server {

// What the replicas of one server share. The ReplicaManager owns it.
struct MemberContext {
  uint64_t member;  // The id of the server's data directory.
  uint64_t run;     // A random number that is new at each start.
  bool sync;
  absl::Duration failover_after;
  Registry& registry;
  MemberChannels& members;
  LocalShards& shards;
  bool intact;  // As in BootstrapResult.
  // Writes the latest state of the cluster to the data directory.
  std::function<absl::Status()> save_state;
  // The version of the state in which this run has entered the cluster.
  uint64_t joined_version = UINT64_MAX;
};

// A primary serves for kLease from when it sent a call that a follower has taken. That follower
// does not serve for kPromise from when it took the call. The margin is for clocks that run
// unevenly.
inline constexpr absl::Duration kLease = absl::Milliseconds(1500);
inline constexpr absl::Duration kPromise = absl::Milliseconds(1700);
inline constexpr absl::Duration kRenewTimeout = absl::Seconds(1);

// The clock of leases: nobody sets it, and it runs on while the machine is suspended.
inline absl::Duration SinceBoot() {
  timespec now = {};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return absl::DurationFromTimespec(now);
}

// Names a record of a shard's log. Two records have the same position and epoch only if etcd has
// lost an epoch, and their histories then tell them apart.
struct LogPoint {
  static LogPoint Of(const storage::LogCursor& cursor) { return {cursor.position, cursor.epoch}; }
  static LogPoint Of(const storage::RecordInfo& record) { return {record.position, record.epoch}; }
  static LogPoint Of(const v1::LogPoint& point) { return {point.position(), point.epoch()}; }
  v1::LogPoint ToProto() const {
    v1::LogPoint point;
    point.set_position(position);
    point.set_epoch(epoch);
    return point;
  }
  bool operator==(const LogPoint&) const = default;

  uint64_t position = 0;
  uint64_t epoch = 0;
};

// Consecutive log records, from the one that follows `after` up to `last`.
struct LogRecords {
  LogPoint after;
  LogPoint last;
  Buffer buffer;
  size_t bytes = 0;
};

}  // namespace rowbank::server
