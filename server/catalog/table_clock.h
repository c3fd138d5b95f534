// The time by which a table's rows are stamped, and by which they expire.
#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace rowbank::server {

// The readings of absl::Now and SteadyNow at one instant.
struct Moment {
  absl::Time wall;
  absl::Time steady;
};

// A table without a term in seconds goes by the wall clock. One with a term counts only the time
// for which it is served and not frozen, so its clock falls behind the wall clock. A plain value.
class TableClock {
 public:
  enum class Mode : uint8_t { kWall, kRunning, kStopped };

  absl::Time Read(const Moment& now) const { return Base(now) + offset_; }
  // Makes it show `time` at the moment `now`, and go on from there in `mode`.
  void Set(Mode mode, absl::Time time, const Moment& now) {
    mode_ = mode;
    offset_ = time - Base(now);
  }

 private:
  absl::Time Base(const Moment& now) const {
    if (mode_ == Mode::kStopped) return absl::UnixEpoch();
    return mode_ == Mode::kWall ? now.wall : now.steady;
  }

  absl::Duration offset_;
  Mode mode_ = Mode::kWall;
};

}  // namespace rowbank::server
