// Sorting more than fits in memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <queue>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/io/spill_file.h"
#include "core/status.h"

namespace rowbank::formats {

// An external merge sort. Add all items first; each Walk then visits them in ascending order.
template <typename T>
class Sorter {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit Sorter(const Scratch& scratch)
      : capacity_(std::max<size_t>(scratch.sort_bytes / sizeof(T), 1)), spill_(scratch) {}

  absl::Status Add(const T& item) {
    if (items_.size() == capacity_) RB_RETURN_IF_ERROR(EndRun());
    items_.push_back(item);
    return absl::OkStatus();
  }

  // Stops at the first error that `visit` returns.
  template <typename Visit>
  absl::Status Walk(Visit visit) {
    if (!run_ends_.empty()) return Merge(visit);
    Sort();
    for (const T& item : items_) RB_RETURN_IF_ERROR(visit(item));
    return absl::OkStatus();
  }

 private:
  struct Run {
    uint64_t offset = 0;  // Of what has not been read yet.
    uint64_t end = 0;
    std::vector<T> items = {};
    size_t next = 0;
  };

  void Sort() {
    if (!std::is_sorted(items_.begin(), items_.end())) std::sort(items_.begin(), items_.end());
  }

  absl::Status EndRun() {
    if (items_.empty()) return absl::OkStatus();
    Sort();
    RB_RETURN_IF_ERROR(spill_.Write(AsText(std::span(items_))));
    run_ends_.push_back(spill_.size());
    items_.clear();
    return absl::OkStatus();
  }

  absl::Status Refill(Run& run) {
    const size_t share = std::max<size_t>(capacity_ / run_ends_.size(), 64);
    run.items.resize(std::min<uint64_t>(share, (run.end - run.offset) / sizeof(T)));
    run.next = 0;
    RB_RETURN_IF_ERROR(spill_.ReadExactly(run.offset, AsChars(std::span(run.items))));
    run.offset += run.items.size() * sizeof(T);
    return absl::OkStatus();
  }

  template <typename Visit>
  absl::Status Merge(Visit& visit) {
    RB_RETURN_IF_ERROR(EndRun());
    items_.shrink_to_fit();
    std::vector<Run> runs(run_ends_.size());
    const auto later = [](const Run* a, const Run* b) {
      return b->items[b->next] < a->items[a->next];
    };
    std::priority_queue<Run*, std::vector<Run*>, decltype(later)> heap(later);
    for (size_t i = 0; i < runs.size(); ++i) {
      runs[i] = {i == 0 ? 0 : run_ends_[i - 1], run_ends_[i]};
      RB_RETURN_IF_ERROR(Refill(runs[i]));
      heap.push(&runs[i]);
    }
    while (!heap.empty()) {
      Run& run = *heap.top();
      heap.pop();
      RB_RETURN_IF_ERROR(visit(std::as_const(run.items[run.next++])));
      if (run.next == run.items.size()) RB_RETURN_IF_ERROR(Refill(run));
      if (!run.items.empty()) heap.push(&run);
    }
    return absl::OkStatus();
  }

  const size_t capacity_;
  std::vector<T> items_;
  SpillFile spill_;
  std::vector<uint64_t> run_ends_;
};

}  // namespace rowbank::formats
