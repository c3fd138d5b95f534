// How a server learns how stale a gradient is. It answers a lookup with a mark, which tells it how
// many pushes the table had had by then, and the push of the same ids brings that mark back.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/inlined_vector.h"
#include "absl/synchronization/mutex.h"

namespace rowbank::v1 {
class WritePartsRequest;
}  // namespace rowbank::v1

namespace rowbank::client {

class Plan;

// By server. Zero, or the end of the list, where there is none.
using Marks = absl::InlinedVector<uint64_t, 4>;

// Keeps the earlier of the server's marks.
void AddMark(Marks& marks, int server, uint64_t mark);

// The marks of a connection's last few lookups in one table. Thread-safe.
class LookupMarks {
 public:
  void Remember(const Plan& plan, const Marks& marks);
  // Those of the last lookup of the same ids, or else of the last one since the previous push. The
  // ids differ if a trainer has joined the gradients of several lookups, or of several ranks.
  Marks ForPush(const Plan& plan);

 private:
  struct Lookup {
    uint64_t fingerprint = 0;
    Marks marks;
  };

  absl::Mutex mutex_;
  std::array<Lookup, 16> recent_ ABSL_GUARDED_BY(mutex_);  // A ring.
  size_t count_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t count_at_push_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Picks, for each table of a push and each server, the one segment that stands for the push there.
class PushWitnesses {
 public:
  void AddTable(Marks marks) { tables_.push_back({std::move(marks)}); }
  // Says so in those of the request's segments, the same ones at every attempt.
  void Mark(int server, v1::WritePartsRequest& request);

 private:
  struct Table {
    Marks marks;
    Marks parts = {};  // By server: one more than the part's shard and number, side by side.
  };
  std::vector<Table> tables_;
};

}  // namespace rowbank::client
