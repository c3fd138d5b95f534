// Each table's metrics, for the lookups and writes that reach this server.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "rowbank/v1/server.pb.h"
#include "server/rows/rows.h"

namespace rowbank::server {

// Counts rows, pushes, staleness and gradient norms. The caller must have checked that each segment
// names one of its request's tables. Thread-safe.
class TableMeters {
 public:
  // Returns the table of a generation, or null.
  using Finder = std::function<std::shared_ptr<ShardTable>(uint32_t)>;

  explicit TableMeters(Finder find);
  ~TableMeters();

  // Call it before the rows are read. It adds each table's mark to the reply.
  void NoteLookup(const v1::ReadPartsRequest& request, v1::ReadPartsResponse& reply);
  void NoteRowsRead(uint32_t generation, size_t rows);
  // Call it for a part that has applied. In a push it measures the norm of about one row in 128.
  void SampleGradients(const v1::WritePartsRequest& request, const v1::Part& part,
                       const PartData& data);
  void NoteWrite(const v1::WritePartsRequest& request, const v1::WritePartsResponse& reply);

  // Fills in the counts of the table of that generation.
  void Report(v1::TableStatus& table);
  uint64_t refused_parts() const { return refused_parts_; }

 private:
  class Meter;

  // Does nothing if there is no such table.
  void With(uint32_t generation, absl::FunctionRef<void(Meter&)> use);

  const Finder find_;
  std::atomic<uint64_t> refused_parts_ = 0;
  absl::Mutex mutex_;
  absl::flat_hash_map<uint32_t, std::unique_ptr<Meter>> meters_ ABSL_GUARDED_BY(mutex_);
  size_t cleanup_size_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace rowbank::server
