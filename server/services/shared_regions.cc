#include "server/services/shared_regions.h"

#include <utility>

#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank::server {

SharedRegions::SharedRegions(size_t budget) : most_regions_(budget / wire::kRegionBytes) {
  sweeper_.Start(absl::Seconds(1), [this] {
    const absl::MutexLock lock(&mutex_);
    FreeAbandoned();
  });
}

void SharedRegions::FreeAbandoned() {
  absl::erase_if(regions_, [](const auto& item) { return item.second->IsAbandoned(); });
}

absl::StatusOr<uint64_t> SharedRegions::Add(uint64_t socket_name) {
  const absl::MutexLock lock(&mutex_);
  FreeAbandoned();
  if (regions_.size() >= most_regions_) {
    return absl::FailedPreconditionError("it has no more memory to share");
  }
  RB_ASSIGN_OR_RETURN(std::shared_ptr<const net::SharedRegion> region,
                      net::SharedRegion::Send(socket_name));
  regions_[region->id()] = region;
  return region->id();
}

absl::StatusOr<SharedRegions::Slot> SharedRegions::Find(const v1::SharedSlot& slot) const {
  if (slot.index() >= wire::kSlotsInRegion || slot.bytes() > wire::kSlotBytes) {
    return absl::InvalidArgumentError("malformed message: its slot lies outside the shared memory");
  }
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = regions_.find(slot.region());
  if (found == regions_.end()) return absl::UnavailableError("it no longer shares that memory");
  return Slot{found->second, found->second->slot(slot.index())};
}

size_t SharedRegions::bytes() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return regions_.size() * wire::kRegionBytes;
}

}  // namespace rowbank::server
