#include "core/hint_queue.h"

#include <utility>

namespace rowbank {

void HintQueue::Add(size_t bytes, Task task) {
  bytes += kTaskOverhead;
  const absl::MutexLock lock(&mutex_);
  while (!queue_.empty() && bytes_ + bytes > max_bytes_) TakeOldest();
  queue_.push_back({bytes, std::move(task)});
  bytes_ += bytes;
  if (working_ == threads_) return;
  ++working_;
  pool_.Schedule([this] {
    while (const Task next = Next()) next(stop_);
  });
}

HintQueue::Task HintQueue::TakeOldest() {
  Waiting oldest = std::move(queue_.front());
  queue_.pop_front();
  bytes_ -= oldest.bytes;
  return std::move(oldest.task);
}

HintQueue::Task HintQueue::Next() {
  const absl::MutexLock lock(&mutex_);
  if (!stop_ && !queue_.empty()) return TakeOldest();
  --working_;
  return nullptr;
}

}  // namespace rowbank
