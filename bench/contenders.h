// Each way of serving a workload, from its start to its end.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/child.h"
#include "client/cli/workload.h"

namespace rowbank::bench {

struct Result {
  std::string name;  // One of kContenders.
  int64_t steps = 0;
  cli::StepTimes times;
  // These two run from the first timed step, the server's until it has stopped.
  Usage client;
  Usage server;
  double stop_seconds = 0;  // The background work that Rowbank had left after the last step.
  int64_t server_peak_memory = 0;

  // The mean step, with its share of the stop.
  double ChargedMs() const { return times.mean + 1000 * stop_seconds / steps; }
};

// Rowbank comes first, because the baselines tune this process's malloc, which a user of Rowbank's
// client need not do.
inline constexpr const char* kContenders[] = {
    "rowbank-rowwise", "rowbank-adagrad", "echo",
    "echo-zero-copy",  "rocksdb-rowwise", "rocksdb-adagrad"};

struct Setup {
  std::string directory;  // Each contender makes a folder of its own in it, and removes that.
  std::vector<std::string> server_flags;
  int64_t rocksdb_steps = 0;
};

absl::StatusOr<Result> RunContender(const std::string& name, const Setup& setup,
                                    cli::Workload& workload);

}  // namespace rowbank::bench
