// The training steps that `rowbank bench` and bench/ time.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/support/command_line.h"
#include "client/cli/support/output.h"
#include "rowbank/bank.h"

namespace rowbank::cli {

// The defaults are the reference step.
struct WorkloadOptions {
  int64_t rows = 4'000'000;
  int dim = 64;
  int64_t ids = int64_t{4096} * 26;
  bool uniform = false;  // Otherwise ids follow Zipf's law, in a shuffled order of the rows.
  int64_t warmup = 20;
  int64_t steps = 200;

  // Adds an option for each field, whose default is its value now.
  void AddTo(Command& command);
};

struct Batch {
  std::span<const int64_t> ids;
  int64_t distinct = 0;
};

// The store that the steps run against: a Rowbank table, or one of the baselines in bench/.
class StepTarget {
 public:
  virtual ~StepTarget() = default;
  // `rows` and `gradients` have one row for each id.
  virtual absl::Status Lookup(const Batch& batch, std::span<float> rows) = 0;
  virtual absl::Status Push(const Batch& batch, std::span<const float> gradients) = 0;
};

class TableTarget : public StepTarget {
 public:
  TableTarget(Bank bank, Table table) : bank_(std::move(bank)), table_(std::move(table)) {}
  absl::Status Lookup(const Batch& batch, std::span<float> rows) override;
  absl::Status Push(const Batch& batch, std::span<const float> gradients) override;

 private:
  Bank bank_;
  Table table_;
};

// Milliseconds a step. The first three cover lookup and push together, and the last two are means.
struct StepTimes {
  double mean = 0;
  double median = 0;
  double p99 = 0;
  double lookup = 0;
  double push = 0;
};

// Percentiles are by nearest rank. The lists must be of one length, and not empty.
StepTimes Summarize(std::span<const double> lookup_ms, std::span<const double> push_ms);
Json ToJson(const StepTimes& times);

// A fresh batch for every step, the same in every run. All are drawn in advance, so that steps run
// back to back and a server gets no idle time for its background work. For one thread; its long
// calls end with Cancelled after an interrupt.
class Workload {
 public:
  // Returns a UsageError if the batches would not fit in half of the machine's memory.
  static absl::StatusOr<Workload> Draw(const WorkloadOptions& options);

  // Steps count from the start of the warm-up.
  Batch batch(int64_t step) const;
  double MeanDistinct() const;

  // Pushes once to every row.
  absl::Status Fill(StepTarget& target) const;
  absl::Status WarmUp(StepTarget& target);
  // Times the first `steps` steps after the warm-up.
  absl::StatusOr<StepTimes> Measure(StepTarget& target, int64_t steps);

  // These describe the workload, in two lines of text or as JSON.
  std::string Describe() const;
  Json ToJson() const;

 private:
  explicit Workload(const WorkloadOptions& options) : options_(options) {}

  absl::StatusOr<StepTimes> Run(StepTarget& target, const std::string& label, int64_t first,
                                int64_t steps);

  WorkloadOptions options_;
  std::vector<int64_t> ids_;
  std::vector<int64_t> distinct_;
  std::vector<float> gradients_;
  std::vector<float> rows_;
};

}  // namespace rowbank::cli
