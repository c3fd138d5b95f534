#include "client/transfer/background.h"

#include <chrono>

#include "core/status.h"

namespace rowbank::client {

bool BackgroundTask::Poll() {
  if (!stop_ && std::this_thread::get_id() == owner_ && interrupted_ && interrupted_())
    stop_ = true;
  return stop_;
}

std::function<bool()> BackgroundTask::Interrupted() {
  return [this] { return Poll(); };
}

absl::Status BackgroundTask::Start(std::function<absl::Status()> task) {
  RB_RETURN_IF_ERROR(Wait());
  if (Poll()) return absl::CancelledError("interrupted");
  task_ = std::async(std::launch::async, std::move(task));
  return absl::OkStatus();
}

absl::Status BackgroundTask::Wait() {
  if (!task_.valid()) return absl::OkStatus();
  while (task_.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) Poll();
  return task_.get();
}

void BackgroundTask::Abandon() {
  stop_ = true;
  if (task_.valid()) task_.wait();
}

}  // namespace rowbank::client
