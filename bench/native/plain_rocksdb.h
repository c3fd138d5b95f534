// An embedding table kept directly in RocksDB, inside the trainer's process.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/support/workload.h"

namespace rowbank::bench {

struct PlainRocksDbOptions {
  std::string directory;  // Must not exist.
  int64_t rows = 0;
  int dim = 0;
  std::span<const float> initial;  // Some rows, which repeat to fill the table.
  struct {
    float lr = 0;
    float accumulator = 0;
    float eps = 0;
  } optimizer;
};

// A lookup is one sorted MultiGet of the distinct ids. Its push applies row-wise Adagrad to what
// that fetched, and writes one WriteBatch, logged but not synced. For one thread.
class PlainRocksDb : public cli::StepTarget {
 public:
  // Makes a database that holds every row, and reads it all into the block cache.
  static absl::StatusOr<std::unique_ptr<PlainRocksDb>> Make(const PlainRocksDbOptions& options);

  // Waits for the flushes and compactions that are running or due.
  virtual void AwaitIdle() = 0;
};

}  // namespace rowbank::bench
