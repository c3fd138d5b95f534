// Holds back a shard's new writes while a snapshot is cut.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "rowbank/v1/shards.pb.h"
#include "rowbank/v1/snapshot_shards.pb.h"

namespace rowbank::server {

// Each v1::SurveyRequest from the coordinator sets the state of the gate and renews its lease:
//
//   idle --BEGIN--> open <--OPEN, CLOSED--> closed
//     ^--------------+------------------------+----- END, the cut, or the end of the lease
//
// A write that it refuses is sent again by its client, so no thread waits here and lookups go on.
// Only the shard's writer may call it.
class WriteGate {
 public:
  static constexpr absl::Duration kClosedLease = absl::Seconds(2);

  // Call it for a part that is about to apply. Returns Unavailable if the part has to wait.
  absl::Status Admit(const v1::WriteStamp& stamp, absl::Time now) {
    return snapshot_ == 0 ? absl::OkStatus() : AdmitDuringSurvey(stamp, now);
  }

  // Returns Unavailable if the survey is not the one under way.
  absl::Status Set(const v1::SurveyRequest& request, absl::Time now);
  // The clients that have written, or have been asked about, since the survey began.
  const absl::flat_hash_set<uint64_t>& noted() const { return noted_; }

  // Opens the gate. Returns Unavailable unless it had stayed closed for this snapshot.
  absl::Status EndForCut(uint64_t snapshot, absl::Time now);

 private:
  absl::Status AdmitDuringSurvey(const v1::WriteStamp& stamp, absl::Time now);
  bool IsHeldFor(uint64_t snapshot, absl::Time now);

  uint64_t snapshot_ = 0;  // 0 while idle.
  std::string ns_;         // Only its writes concern the snapshot.
  bool closed_ = false;
  absl::Time lease_end_;
  absl::flat_hash_set<uint64_t> noted_;
  absl::flat_hash_set<std::pair<uint64_t, uint64_t>> let_in_;  // The writes that may pass.
};

}  // namespace rowbank::server
