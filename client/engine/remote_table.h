// What a connection knows of one table.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/batch/plan.h"
#include "client/engine/lookup_marks.h"
#include "rowbank/spec.h"

namespace rowbank::v1 {
class TableRef;
}  // namespace rowbank::v1

namespace rowbank::client {

struct KnownPattern;

// The identity and spec of a table, and what the connection caches about it. All of a connection's
// handles to the table share one. Thread-safe.
class RemoteTable {
 public:
  // The snapshot in which a table was opened. For a live table its id is zero.
  struct Origin {
    uint64_t id;
    std::string name;
  };

  RemoteTable(TableSpec spec, uint64_t id, uint32_t generation, int shards, Origin snapshot = {})
      : spec_(std::move(spec)),
        id_(id ^ snapshot.id),
        generation_(generation),
        shards_(shards),
        snapshot_(std::move(snapshot)) {
    SetLive(spec_);
  }

  // The spec at the time of opening. The fields that an Alteration can change may be out of date.
  const TableSpec& spec() const { return spec_; }
  // The latest spec that the catalog has returned.
  std::shared_ptr<const TableSpec> live() const;
  void SetLive(const TableSpec& spec);
  // Whether rows expire by steps, according to the latest reply from the catalog or a shard. If so,
  // every push goes to every shard, so that all of them see the step advance.
  bool expires_by_steps() const { return expires_by_steps_; }
  void ObserveExpiry(bool by_steps) { expires_by_steps_ = by_steps; }

  int dim() const { return spec_.dim; }
  uint64_t id() const { return id_; }
  uint32_t generation() const { return generation_; }
  const Origin& snapshot() const { return snapshot_; }
  // Returns FailedPrecondition for a table of a snapshot.
  absl::Status CheckLive() const;
  void FillRef(v1::TableRef& ref) const;

  // The highest step that any shard has reported.
  int64_t step() const { return step_; }
  void ObserveStep(int64_t step);

  // Returns the plan of `ids`. The last two plans are cached, because a push usually has the ids of
  // the lookup before it or, with prefetching, of the one before that.
  absl::StatusOr<std::shared_ptr<const Plan>> PlanFor(std::span<const int64_t> ids);
  // Makes the plan of a batch that was fetched ahead the latest of those two.
  void NoteLookup(const std::shared_ptr<const Plan>& plan);

  // Returns the plan for a step, in which the rows that none of the filters has are a tail.
  using Filters = std::vector<std::shared_ptr<const IdFilter>>;
  std::shared_ptr<const Plan> WithTail(const std::shared_ptr<const Plan>& plan,
                                       const Filters& filters);
  // Does that work beforehand, for the plan of the last NoteLookup.
  void PrepareTail(const Filters& filters);

  LookupMarks& lookup_marks() { return lookup_marks_; }

  // The whole pattern of a sparse variable, or null if it is not cached. Until it is, each call
  // fetches the part that it needs.
  std::shared_ptr<const KnownPattern> pattern() const;
  void SetPattern(std::shared_ptr<const KnownPattern> pattern);
  // Adds to the cost of those partial fetches, which is counted in entries, and returns the total.
  int64_t AddPatternCost(int64_t entries) { return pattern_cost_ += entries; }

  // Puts the table's name in front of an error.
  absl::Status Named(const absl::Status& status) const;
  // Returns InvalidArgument unless `rows` rows of this table have `floats` floats. The message
  // calls the floats `what` ("the output") and the rows `unit` ("ids").
  absl::Status CheckShape(const char* what, size_t floats, size_t rows, const char* unit) const;

 private:
  void RememberPlan(const std::shared_ptr<const Plan>& plan);

  const TableSpec spec_;
  const uint64_t id_;
  const uint32_t generation_;
  const int shards_;
  const Origin snapshot_;
  std::atomic<int64_t> step_ = 0;
  LookupMarks lookup_marks_;
  std::atomic<int64_t> pattern_cost_ = 0;
  std::atomic<bool> expires_by_steps_ = false;
  mutable absl::Mutex mutex_;
  std::shared_ptr<const TableSpec> live_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const KnownPattern> pattern_ ABSL_GUARDED_BY(mutex_);
  std::array<std::shared_ptr<const Plan>, 2> recent_plans_ ABSL_GUARDED_BY(mutex_);
  struct {
    std::weak_ptr<const Plan> plan;
    Filters filters;
    std::shared_ptr<const Plan> result;
  } next_step_ ABSL_GUARDED_BY(mutex_);
};

// Returns "table 'a'", or "tables 'a', 'b' and 24 more".
std::string NameTables(std::span<const RemoteTable* const> tables);

}  // namespace rowbank::client
