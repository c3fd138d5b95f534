#include "client/cli/support/workload.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "absl/container/flat_hash_set.h"
#include "absl/random/distributions.h"
#include "absl/random/zipf_distribution.h"
#include "absl/strings/str_format.h"
#include "client/cli/support/interrupt.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr double kZipfExponent = 1.05;
constexpr int64_t kMaxRows = int64_t{1} << 48;
constexpr int64_t kMaxCount = 1'000'000'000;
constexpr int64_t kFillFloats = 4 << 20;

// A permutation of [0, rows) that needs no table. Each round permutes the next power of two, and
// is repeated until it lands in range.
int64_t Shuffled(uint64_t x, uint64_t rows) {
  const int bits = static_cast<int>(std::bit_width(rows));
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  do {
    for (int round = 0; round < 3; ++round) {
      x = (x * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019) & mask;
      x ^= x >> (bits / 2 + 1);
    }
  } while (x >= rows);
  return static_cast<int64_t>(x);
}

std::vector<float> RandomGradients(size_t count) {
  std::mt19937_64 random(2);
  std::vector<float> gradients(count);
  for (float& value : gradients) value = absl::Uniform(random, -0.01F, 0.01F);
  return gradients;
}

double Mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / values.size();
}

}  // namespace

void WorkloadOptions::AddTo(Command& command) {
  const auto add = [&](const char* usage, const char* help, auto& field, int low, int64_t high) {
    command.Add(usage, absl::StrFormat("%s (default %d)", help, field), Integer(field, low, high));
  };
  add("--rows N", "Rows in the table", rows, 1, kMaxRows);
  add("--dim N", "Floats in a row", dim, 1, kMaxDim);
  add("--ids N", "Ids in a step", ids, 1, kMaxCount);
  add("--steps N", "Steps to time", steps, 1, kMaxCount);
  add("--warmup N", "Steps to run before those", warmup, 0, kMaxCount);
  command.AddFlag("--uniform", "Draw ids uniformly, not by Zipf's law", uniform);
}

absl::Status TableTarget::Lookup(const Batch& batch, std::span<float> rows) {
  return table_.Lookup(batch.ids, rows, Interruptible());
}

absl::Status TableTarget::Push(const Batch& batch, std::span<const float> gradients) {
  const TablePush push = {table_, {batch.ids, gradients}};
  return bank_.Step({&push, 1}, Interruptible()).status();
}

StepTimes Summarize(std::span<const double> lookup_ms, std::span<const double> push_ms) {
  std::vector<double> steps(lookup_ms.size());
  std::ranges::transform(lookup_ms, push_ms, steps.begin(), std::plus());
  std::ranges::sort(steps);
  const auto percentile = [&](size_t p) { return steps[(steps.size() * p + 99) / 100 - 1]; };
  return {Mean(steps), percentile(50), percentile(99), Mean(lookup_ms), Mean(push_ms)};
}

Json ToJson(const StepTimes& times) {
  return {{"mean_ms", times.mean},
          {"median_ms", times.median},
          {"p99_ms", times.p99},
          {"lookup_ms", times.lookup},
          {"push_ms", times.push}};
}

absl::StatusOr<Workload> Workload::Draw(const WorkloadOptions& options) {
  const int64_t batches = options.warmup + options.steps;
  const double needed = 8.0 * options.ids * (batches + options.dim) + 32.0 * batches;
  const double allowed = 0.5 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (needed > allowed) {
    return UsageError(absl::StrFormat(
        "the batches need %.1f GiB, more than half of this machine's memory (%s); lower --steps, "
        "--ids or --dim",
        needed / (1 << 30), FormatBytes(static_cast<uint64_t>(allowed))));
  }

  Workload workload(options);
  workload.ids_.reserve(batches * options.ids);
  std::mt19937_64 random(1);
  absl::zipf_distribution<int64_t> rank(std::max<int64_t>(options.rows - 1, 1), kZipfExponent);
  const bool uniform = options.uniform || options.rows == 1;
  absl::flat_hash_set<int64_t> seen;
  Progress progress("Drawing batches", batches);
  for (int64_t step = 0; step < batches; ++step) {
    RB_RETURN_IF_ERROR(CheckInterrupt());
    progress.Update(step);
    seen.erase(seen.begin(), seen.end());
    for (int64_t i = 0; i < options.ids; ++i) {
      const int64_t id = uniform ? absl::Uniform<int64_t>(random, 0, options.rows)
                                 : Shuffled(rank(random), options.rows);
      workload.ids_.push_back(id);
      seen.insert(id);
    }
    workload.distinct_.push_back(std::ssize(seen));
  }
  workload.gradients_ = RandomGradients(options.ids * options.dim);
  workload.rows_.resize(workload.gradients_.size());
  return workload;
}

Batch Workload::batch(int64_t step) const {
  return {std::span(ids_).subspan(step * options_.ids, options_.ids), distinct_[step]};
}

double Workload::MeanDistinct() const {
  return std::accumulate(distinct_.begin(), distinct_.end(), 0.0) / distinct_.size();
}

absl::Status Workload::Fill(StepTarget& target) const {
  const int64_t chunk = std::min(options_.rows, kFillFloats / options_.dim);
  const std::vector<float> gradients = RandomGradients(chunk * options_.dim);
  std::vector<int64_t> ids;
  Progress progress("Filling the table", options_.rows);
  for (int64_t first = 0; first < options_.rows; first += chunk) {
    RB_RETURN_IF_ERROR(CheckInterrupt());
    progress.Update(first);
    ids.resize(std::min(chunk, options_.rows - first));
    std::iota(ids.begin(), ids.end(), first);
    RB_RETURN_IF_ERROR(
        target.Push({ids, std::ssize(ids)}, std::span(gradients).first(ids.size() * options_.dim)));
  }
  return absl::OkStatus();
}

absl::Status Workload::WarmUp(StepTarget& target) {
  if (options_.warmup == 0) return absl::OkStatus();
  return Run(target, "Warming up", 0, options_.warmup).status();
}

absl::StatusOr<StepTimes> Workload::Measure(StepTarget& target, int64_t steps) {
  return Run(target, "Timing steps", options_.warmup, steps);
}

absl::StatusOr<StepTimes> Workload::Run(StepTarget& target, const std::string& label, int64_t first,
                                        int64_t steps) {
  std::vector<double> lookup_ms(steps);
  std::vector<double> push_ms(steps);
  Progress progress(label, steps);
  // Each lap starts where the last one ended, so that no time goes uncounted.
  auto lap = [last = std::chrono::steady_clock::now()]() mutable {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double, std::milli>(now - std::exchange(last, now)).count();
  };
  for (int64_t i = 0; i < steps; ++i) {
    RB_RETURN_IF_ERROR(CheckInterrupt());
    progress.Update(i);
    RB_RETURN_IF_ERROR(target.Lookup(batch(first + i), rows_));
    lookup_ms[i] = lap();
    RB_RETURN_IF_ERROR(target.Push(batch(first + i), gradients_));
    push_ms[i] = lap();
  }
  return Summarize(lookup_ms, push_ms);
}

std::string Workload::Describe() const {
  return absl::StrFormat(
      "A table of %s x %d. A step looks up and pushes %s ids (%s, about %s distinct).\n"
      "%s steps are timed, after %s to warm up.\n",
      WithCommas(options_.rows), options_.dim, WithCommas(options_.ids),
      options_.uniform ? "uniform" : absl::StrFormat("Zipf %g", kZipfExponent),
      WithCommas(std::llround(MeanDistinct())), WithCommas(options_.steps),
      WithCommas(options_.warmup));
}

Json Workload::ToJson() const {
  return {{"rows", options_.rows},
          {"dim", options_.dim},
          {"ids", options_.ids},
          {"distribution", options_.uniform ? "uniform" : "zipf"},
          {"distinct_ids", MeanDistinct()},
          {"warmup", options_.warmup},
          {"steps", options_.steps}};
}

}  // namespace rowbank::cli
