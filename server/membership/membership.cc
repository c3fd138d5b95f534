#include "server/membership/membership.h"

#include "core/status.h"
#include "server/config/machine_limits.h"

namespace rowbank::server {

std::vector<int> Membership::PossibleShards() const {
  return host_.placement.OwnShards(static_cast<int>(host_.directory.identities().size()));
}

absl::Status Membership::CheckReady() const {
  return host_.watchdog.disk_hangs() ? absl::UnavailableError("its disk hangs") : absl::OkStatus();
}

absl::Status Membership::PlanCache() {
  RB_RETURN_IF_ERROR(CheckFileLimit(static_cast<int>(PossibleShards().size())));
  RB_ASSIGN_OR_RETURN(const MemoryPlan plan,
                      PlanMemory(host_.options.memory, static_cast<int>(PossibleShards().size()),
                                 host_.placement.on_etcd));
  host_.memory.cache_per_shard = host_.options.test_cache_per_shard.value_or(plan.cache_per_shard);
  return absl::OkStatus();
}

}  // namespace rowbank::server
