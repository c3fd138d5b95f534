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
#include "client/engine/lookup_marks.h"
#include "client/engine/pattern_cache.h"
#include "client/batch/plan.h"
#include "rowbank/spec.h"

namespace rowbank::v1 {
class TableRef;
}  // namespace rowbank::v1

namespace rowbank::client {

// Shared by all of a connection's handles to the table. Thread-safe.
class RemoteTable {
 public:
  RemoteTable(TableSpec spec, uint64_t id, uint32_t generation, int shards)
      : spec_(std::move(spec)), id_(id), generation_(generation), shards_(shards) {
    SetLive(spec_);
  }

  // Whatever an Alteration can change may be out of date here.
  const TableSpec& spec() const { return spec_; }
  // As the catalog last gave it.
  std::shared_ptr<const TableSpec> live() const;
  void SetLive(const TableSpec& spec);
  // As the catalog or a shard last said. Every shard then has to hear of every push.
  bool expires_by_steps() const { return expires_by_steps_; }
  void ObserveExpiry(bool by_steps) { expires_by_steps_ = by_steps; }

  int dim() const { return spec_.dim; }
  uint64_t id() const { return id_; }
  uint32_t generation() const { return generation_; }
  void FillRef(v1::TableRef& ref) const;

  // The highest step that any shard has reported.
  int64_t step() const { return step_; }
  void ObserveStep(int64_t step);

  // Makes the plan of `ids`, unless it is one of the last two: a push usually has the ids of the
  // lookup before it or, with prefetching, of the one before that.
  absl::StatusOr<std::shared_ptr<const Plan>> PlanFor(std::span<const int64_t> ids);

  LookupMarks& lookup_marks() { return lookup_marks_; }

  // For a sparse variable.
  PatternCache& pattern_cache() { return pattern_cache_; }

  // `status`, with the table's name in front.
  absl::Status Named(const absl::Status& status) const;
  // InvalidArgument unless `floats` is `rows` rows of this table. `what` names the floats, and
  // `unit` what there is a row for.
  absl::Status CheckShape(const char* what, size_t floats, size_t rows, const char* unit) const;

 private:
  const TableSpec spec_;
  const uint64_t id_;
  const uint32_t generation_;
  const int shards_;
  std::atomic<int64_t> step_ = 0;
  LookupMarks lookup_marks_;
  PatternCache pattern_cache_;
  std::atomic<bool> expires_by_steps_ = false;
  mutable absl::Mutex mutex_;
  std::shared_ptr<const TableSpec> live_ ABSL_GUARDED_BY(mutex_);
  std::array<std::shared_ptr<const Plan>, 2> recent_plans_ ABSL_GUARDED_BY(mutex_);
};

// "table 'a'", or "tables 'a', 'b' and 24 more".
std::string NameTables(std::span<const RemoteTable* const> tables);

}  // namespace rowbank::client
