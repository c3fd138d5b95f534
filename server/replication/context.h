// What the parts of a member share.
#pragma once

#include <cstdint>
#include <ctime>

#include "absl/time/time.h"
#include "rowbank/v1/replication.pb.h"
#include "server/cluster/registry.h"
#include "server/node/local_shards.h"
#include "server/replication/links.h"

namespace rowbank::server {

struct MemberContext {
  uint64_t member;
  uint64_t run;
  bool sync;
  absl::Duration failover_after;
  Registry& registry;
  Links& links;
  LocalShards& shards;
};

// A primary serves for kLease from when it sent a call that a copy has taken. That copy does not
// serve for kPromise from when it took the call. The margin is for clocks that run unevenly.
inline constexpr absl::Duration kLease = absl::Milliseconds(1500);
inline constexpr absl::Duration kPromise = absl::Milliseconds(1700);
inline constexpr absl::Duration kRenewTimeout = absl::Seconds(1);

// The clock of leases: nobody sets it, and it runs on while the machine is suspended.
inline absl::Duration SinceBoot() {
  timespec now = {};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return absl::DurationFromTimespec(now);
}

// v1::LogPoint, to compare.
struct Point {
  static Point Of(const storage::LogCursor& cursor) { return {cursor.position, cursor.epoch}; }
  static Point Of(const storage::RecordInfo& record) { return {record.position, record.epoch}; }
  static Point Of(const v1::LogPoint& point) { return {point.position(), point.epoch()}; }
  v1::LogPoint ToProto() const {
    v1::LogPoint point;
    point.set_position(position);
    point.set_epoch(epoch);
    return point;
  }
  bool operator==(const Point&) const = default;

  uint64_t position = 0;
  uint64_t epoch = 0;
};

// Log records, one after another.
struct Records {
  Point after;
  Point last;
  Buffer buffer;
  size_t bytes = 0;
};

}  // namespace rowbank::server
