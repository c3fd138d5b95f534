// Validates a caller's write, and combines the rows of its duplicate ids.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/batch/plan.h"
#include "client/engine/remote_table.h"
#include "core/buffer.h"
#include "rowbank/slices.h"
#include "rowbank/sparse.h"
#include "rowbank/table.h"

namespace rowbank::client {

class PlannedKeys;
struct RowSet;

// The numbers are those of v1::WriteKind.
enum class WriteKind { kPush = 1, kAssign = 2, kAdd = 3, kSubtract = 4, kDelete = 5 };

// One table's share of a write, in the caller's memory.
struct WriteInput {
  std::shared_ptr<RemoteTable> table;
  IndexedSlices slices;  // Without values for a delete.
  std::optional<Bags> bags = {};
  PushOptions options = {};
  std::optional<SparseUpdate> sparse = {};  // In place of `slices`.
  // The ids of coming lookups. If there are any, the rows that none of them has go in the tail.
  std::vector<std::shared_ptr<const IdFilter>> wanted_soon = {};
};

// A valid WriteInput that owns its data, and has one row for each distinct id.
struct CheckedInput {
  std::shared_ptr<RemoteTable> table;
  std::shared_ptr<const Plan> plan;
  Buffer rows;
  PushOptions options;
  // The rows of a sparse variable. `rows` then has their packed values, and the plan is empty.
  std::shared_ptr<const RowSet> entries = {};
  std::shared_ptr<const PlannedKeys> keys = {};  // For a table of string keys.
  Marks marks = {};                              // For a push, those of its lookup.
};

// Refuses any input that a shard would refuse. Errors name the table.
absl::StatusOr<CheckedInput> CheckInput(WriteKind kind, WriteInput input);

// These checks of CheckInput also apply to sparse variables. Their errors do not name the table.
absl::Status CheckDenseShape(const TableSpec& spec, const IndexedSlices& slices);
absl::Status CheckSettings(const WriteInput& input);

}  // namespace rowbank::client
