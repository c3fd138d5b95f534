#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace rowbank {

// Counts values in buckets, whose inclusive upper bounds are the ascending array `kBounds`.
// Thread-safe.
template <const auto& kBounds>
class Histogram {
 public:
  void Add(double value) {
    const auto bucket = std::ranges::lower_bound(kBounds, value) - kBounds.begin();
    counts_[bucket].fetch_add(1, std::memory_order_relaxed);
    sum_.fetch_add(value, std::memory_order_relaxed);
  }

  // `Message` is v1::Histogram.
  template <typename Message>
  void CopyTo(Message& out) const {
    out.mutable_bounds()->Assign(kBounds.begin(), kBounds.end());
    for (const std::atomic<uint64_t>& count : counts_) out.add_counts(count);
    out.set_sum(sum_);
  }

 private:
  std::array<std::atomic<uint64_t>, kBounds.size() + 1> counts_ = {};
  std::atomic<double> sum_ = 0;
};

}  // namespace rowbank
