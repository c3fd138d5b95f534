#include "storage/log_trimmer.h"

#include <algorithm>

#include "core/clock.h"
#include "storage/store_state.h"

namespace rowbank::storage {
namespace {

// The logs take at most this share of the room that other files leave. A checkpoint needs as much
// again as a log holds, and compactions need the rest.
constexpr uint64_t kRoomOverLogs = 4;
// A log is in use while it is given this share of its file's size within the idle time.
constexpr uint64_t kFileOverBusyBytes = 64;

}  // namespace

LogTrimmer::LogTrimmer(Store& store, absl::Duration idle_after)
    : store_(store), idle_after_(idle_after), busy_time_(SteadyNow()) {}

uint64_t LogTrimmer::CapFor(uint64_t free_bytes, uint64_t log_bytes, size_t logs) {
  const uint64_t room = free_bytes / kRoomOverLogs + log_bytes / kRoomOverLogs;
  return std::max(room / std::max<size_t>(logs, 1), kShortestLogBytes);
}

bool LogTrimmer::IsIdle() {
  StoreState& state = store_.state();
  const uint64_t logged = state.log->appended_bytes();
  if (logged - busy_logged_bytes_ > state.log->file_bytes() / kFileOverBusyBytes) {
    busy_logged_bytes_ = logged;
    busy_time_ = SteadyNow();
  }
  return SteadyNow() - busy_time_ >= idle_after_;
}

bool LogTrimmer::Trim() {
  StoreState& state = store_.state();
  RedoLog& log = *state.log;
  const DiskReserve& reserve = state.environment.reserve();
  const bool full = !reserve.CheckRoom().ok();
  const bool unused = IsIdle() || full;
  // The cap wavers with the free space, and a file that is cut has to grow again.
  if (unused || log.file_bytes() > log.limit() / 4 * 5) {
    log.Shrink(unused ? 0 : log.limit()).IgnoreError();  // The next call tries again.
  }
  if (!unused || log.live_bytes() == 0) return false;
  // A checkpoint that cannot fit would only use up the reserve.
  const double dirty_bytes = state.dirty_share * static_cast<double>(state.cache_capacity);
  return !full || dirty_bytes < static_cast<double>(reserve.FreeBytes());
}

}  // namespace rowbank::storage
