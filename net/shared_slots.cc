#include "net/shared_slots.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/clock.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::net {

void SharedSlot::Fill(v1::SharedSlot& message) const {
  message.set_region(region->id());
  message.set_index(index);
}

std::optional<SharedSlot> SharedSlots::Take() {
  const absl::MutexLock lock(&mutex_);
  if (region_ == nullptr || free_.empty()) return std::nullopt;
  SharedSlot slot = {region_, free_.back()};
  free_.pop_back();
  return slot;
}

void SharedSlots::GiveBack(const SharedSlot& slot, bool answered) {
  const absl::MutexLock lock(&mutex_);
  if (slot.region != region_) return;
  if (answered) {
    free_.push_back(slot.index);
  } else {
    region_ = nullptr;
  }
}

bool SharedSlots::ShouldAsk() {
  const absl::MutexLock lock(&mutex_);
  if (region_ != nullptr || SteadyNow() < next_ask_) return false;
  // A server on another host says no every time.
  pause_ = std::clamp(2 * pause_, absl::Milliseconds(500), absl::Minutes(5));
  next_ask_ = SteadyNow() + pause_;
  return true;
}

void SharedSlots::Adopt(std::unique_ptr<SharedRegion> region) {
  const absl::MutexLock lock(&mutex_);
  region_ = std::move(region);
  free_.resize(wire::kSlotsInRegion);
  std::iota(free_.begin(), free_.end(), 0);
  pause_ = absl::ZeroDuration();
}

}  // namespace rowbank::net
