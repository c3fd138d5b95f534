#include "server/node/watchdog.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/clock.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(250);
constexpr absl::Duration kLeastClockStep = absl::Seconds(5);
// Long enough for the metric to be scraped.
constexpr absl::Duration kClockStepShows = absl::Minutes(2);

}  // namespace

Watchdog::Watchdog(std::shared_ptr<storage::DiskOperations> operations, absl::Duration stall_time,
                   std::string directory)
    : operations_(std::move(operations)),
      stall_time_(stall_time),
      directory_(std::move(directory)),
      clock_offset_(absl::Now() - SteadyNow()) {
  task_.Start(kWatchInterval, [this] {
    CheckDisk();
    CheckClock();
  });
}

void Watchdog::CheckDisk() {
  // The flag comes first, since the log may be on that disk too.
  disk_hangs_ = operations_->Tick() * kWatchInterval >= stall_time_;
  if (!disk_hangs_) return stall_.End();
  stall_.Begin(
      absl::StrFormat("the disk that holds %s has left a read or a write unanswered for %s",
                      directory_, absl::FormatDuration(stall_time_)));
}

void Watchdog::CheckClock() {
  const absl::Time now = SteadyNow();
  const absl::Duration offset = absl::Now() - now;
  if (SteadyNow() - now > kWatchInterval) return;  // The process was paused between the readings.
  const absl::Duration step = offset - std::exchange(clock_offset_, offset);
  if (absl::AbsDuration(step) >= kLeastClockStep) {
    stepped_at_ = now;
    step_.Begin(absl::StrFormat("the wall clock has jumped %s by %.0f s",
                                step > absl::ZeroDuration() ? "forward" : "back",
                                absl::ToDoubleSeconds(absl::AbsDuration(step))));
  } else if (now - stepped_at_ >= kClockStepShows) {
    step_.End();
  }
}

}  // namespace rowbank::server
