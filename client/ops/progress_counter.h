#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "rowbank/snapshot.h"

namespace rowbank::client {

// Counts the rows that an operation has done, and reports them to a callback, which may be empty.
class ProgressCounter {
 public:
  ProgressCounter(ProgressCallback callback, int64_t total)
      : callback_(std::move(callback)), total_(total) {
    Add(0);
  }

  void Add(int64_t rows) {
    done_ += rows;
    if (callback_) callback_(std::min(done_, total_), total_);
  }

 private:
  const ProgressCallback callback_;
  const int64_t total_;
  int64_t done_ = 0;
};

}  // namespace rowbank::client
