// What a caller asks to have written, and its checking.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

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
};

// The same, checked, and with one row for each distinct id in memory of its own.
struct CheckedInput {
  std::shared_ptr<RemoteTable> table;
  std::shared_ptr<const Plan> plan;
  Buffer rows;
  PushOptions options;
  // For a sparse variable: its rows, whose packed values `rows` has. The plan is then empty.
  std::shared_ptr<const RowSet> entries = {};
  std::shared_ptr<const PlannedKeys> keys = {};  // For a table of string keys.
};

// Refuses whatever a shard would. Errors name the table.
absl::StatusOr<CheckedInput> CheckInput(WriteKind kind, WriteInput input);

// Two of its checks, whose errors do not.
absl::Status CheckDenseShape(const TableSpec& spec, const IndexedSlices& slices);
absl::Status CheckSettings(const WriteInput& input);

}  // namespace rowbank::client
