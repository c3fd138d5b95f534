// A client's use of the memory that one server shares with it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "net/shared_region.h"

namespace rowbank::v1 {
class SharedSlot;
}  // namespace rowbank::v1

namespace rowbank::net {

// The place for the payload of one attempt at a request, or of its reply.
struct SharedSlot {
  std::shared_ptr<const SharedRegion> region;
  uint32_t index;

  std::span<char> bytes() const { return region->slot(index); }
  void Fill(v1::SharedSlot& message) const;
};

// Lends out the slots of a region, if there is one, and says when to ask for one. Thread-safe.
class SharedSlots {
 public:
  // Returns nullopt if there is no region or all of its slots are lent.
  std::optional<SharedSlot> Take();
  // Without an answer, the server may have forgotten the region, or may yet use the slot for the
  // call that was given up. The region is then never used again.
  void GiveBack(const SharedSlot& slot, bool answered);

  // Returns true if the caller should ask the server for a region now.
  bool ShouldAsk();
  void Adopt(std::unique_ptr<SharedRegion> region);

 private:
  absl::Mutex mutex_;
  std::shared_ptr<const SharedRegion> region_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint32_t> free_ ABSL_GUARDED_BY(mutex_);  // The last is the likeliest to be cached.
  absl::Time next_ask_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Duration pause_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::net
