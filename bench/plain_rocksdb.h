// An embedding table kept directly in RocksDB, inside the trainer's process.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/workload.h"

namespace rowbank::bench {

struct PlainRocksDbOptions {
  std::string directory;  // Must not exist.
  int64_t rows = 0;
  int dim = 0;
  bool rowwise = false;  // Which Adagrad. Its settings are the defaults of rowbank/spec.h.
};

// Makes a database that holds every row, with random values, and reads it all into the block cache.
// A lookup is one sorted MultiGet of the distinct ids. A push is another, then Adagrad, then one
// WriteBatch, logged but not synced. The result is for one thread.
absl::StatusOr<std::unique_ptr<cli::StepTarget>> MakePlainRocksDb(
    const PlainRocksDbOptions& options);

}  // namespace rowbank::bench
