// Lets a server measure how stale a gradient is. The server answers a lookup with a mark, which
// counts the pushes that the table has had, and the push of the same ids brings that mark back.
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

// One mark for each server. A server without one has zero, or lies past the end of the list.
using Marks = absl::InlinedVector<uint64_t, 4>;

// Records a server's mark, unless an earlier one is recorded.
void AddMark(Marks& marks, int server, uint64_t mark);

// The marks of a connection's last few lookups in one table. Thread-safe.
class LookupMarks {
 public:
  void Remember(const Plan& plan, const Marks& marks);
  // Returns the marks of the last lookup of the same ids, or else of the last lookup since the
  // previous push. The ids differ if a trainer joins the gradients of several lookups or ranks.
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

// Carries the marks in a push. For each table and server exactly one segment carries the mark, so
// that the server counts the push once. One thread may use it at a time.
class PushMarks {
 public:
  void AddTable(Marks marks) { tables_.push_back({std::move(marks)}); }
  // Sets the marks in a request to `server`. Every attempt picks the same segments.
  void Mark(int server, v1::WritePartsRequest& request);

 private:
  struct Table {
    Marks marks;
    Marks parts = {};  // The part picked for each server, as (shard << 32 | number) + 1.
  };
  std::vector<Table> tables_;
};

}  // namespace rowbank::client
