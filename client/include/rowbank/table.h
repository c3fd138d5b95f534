#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "rowbank/call.h"
#include "rowbank/slices.h"
#include "rowbank/spec.h"

namespace rowbank {

namespace client {
struct TableState;
struct Access;
}  // namespace client

struct PushOptions {
  // Replaces the optimizer's rate for this push.
  std::optional<double> lr = {};
  // The table's step for this push, from 1. By default, one more than the highest seen so far.
  std::optional<int64_t> step = {};
  // Replaces all settings of the table's optimizer for this push. It must be of the same kind, and
  // keep the same state.
  std::optional<Optimizer> optimizer = {};
};

// A handle to one table, from Bank::CreateTable or Bank::OpenTable. It is cheap to copy, safe
// across threads, and keeps its connection alive. Once the table is dropped or reset, its calls
// fail with NotFound. Rows are row-major floats, and a batch may be of any size.
class Table {
 public:
  // Returns the spec as it was when this handle was opened. Describe shows later alterations.
  const TableSpec& spec() const;
  int dim() const { return spec().dim; }
  uint64_t id() const;
  uint32_t generation() const;

  // Asks every server for the current counts.
  absl::StatusOr<TableInfo> Describe(const CallOptions& call = {}) const;

  // Flushes, and then changes the table for every client, durably. Handles stay valid. A freeze
  // returns once the writes that had begun have applied in full. With another optimizer the rows
  // move to a new generation, which has to be opened anew. See docs/guides/policies.md.
  absl::StatusOr<TableInfo> Alter(const Alteration& alteration, const CallOptions& call = {}) const;
  // Deletes the expired rows now, as the servers would soon do by themselves. Returns how many.
  absl::StatusOr<int64_t> Sweep(const CallOptions& call = {}) const;

  // Writes one row for each id to `out`. Changes nothing on the servers.
  absl::Status Lookup(std::span<const int64_t> ids, std::span<float> out,
                      const CallOptions& call = {}) const;
  // Writes one row for each string key to `out`. To pool keys, use Bank::Lookup and Bank::Push.
  absl::Status LookupKeys(const Keys& keys, std::span<float> out,
                          const CallOptions& call = {}) const;
  // Writes one row for each bag to `out`.
  absl::Status LookupPooled(std::span<const int64_t> ids, const Bags& bags, std::span<float> out,
                            const CallOptions& call = {}) const;

  // Has the servers bring these rows from their disks into their caches, for a lookup that is to
  // come. It copies the ids and returns at once, and changes no result. It is only a hint: bad ids
  // are refused, but later errors are not reported, and of too many the oldest are dropped.
  absl::Status Prefetch(std::span<const int64_t> ids) const;

  // Takes one step of the table's optimizer. An empty gradient counts as a step and moves no row.
  absl::StatusOr<WriteResult> Push(const IndexedSlices& gradient, const PushOptions& options = {},
                                   const CallOptions& call = {}) const;
  // Takes one step from the gradient of a pooled lookup's result, which has one row for each bag.
  // For kMax, and for the weights' gradient, see PooledLookup.
  absl::StatusOr<WriteResult> PushPooled(std::span<const int64_t> ids, const Bags& bags,
                                         std::span<const float> pooled_gradient,
                                         const PushOptions& options = {},
                                         const CallOptions& call = {}) const;

  // These set, add to and subtract from rows, and leave the optimizer's state and the step alone.
  // Of duplicate ids, Assign takes the last; the other two sum them.
  absl::StatusOr<WriteResult> Assign(const IndexedSlices& rows, const CallOptions& call = {}) const;
  absl::StatusOr<WriteResult> ScatterAdd(const IndexedSlices& rows,
                                         const CallOptions& call = {}) const;
  absl::StatusOr<WriteResult> ScatterSub(const IndexedSlices& rows,
                                         const CallOptions& call = {}) const;

  // Forgets rows and their optimizer state, so that they read as their initial values again.
  absl::Status Delete(std::span<const int64_t> ids, const CallOptions& call = {}) const;
  absl::Status DeleteKeys(const Keys& keys, const CallOptions& call = {}) const;

  // Hands every stored row to `visit`, once, in batches and in no stated order. It sees all writes
  // acknowledged before the call, and perhaps later ones. An error from `visit` ends the scan.
  absl::Status Scan(const std::function<absl::Status(const RowBatch&)>& visit,
                    const CallOptions& call = {}) const;

 private:
  friend struct client::Access;
  explicit Table(std::shared_ptr<client::TableState> state) : state_(std::move(state)) {}

  std::shared_ptr<client::TableState> state_;
};

}  // namespace rowbank
