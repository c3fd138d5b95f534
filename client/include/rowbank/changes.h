// Following a table: the rows that have changed since a cursor. See docs/guides/changes.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/call.h"
#include "rowbank/keys.h"
#include "rowbank/table.h"

namespace rowbank {

// To apply it, set the rows, then forget the deleted ones, then keep the cursor. Doing so twice
// does no harm. It holds nothing that a loss of power could still take from the table.
struct ChangeBatch {
  std::vector<int64_t> ids;
  std::vector<float> values;  // ids.size() * dim
  std::vector<int64_t> deleted;
  // For a table with string keys: one for each of `ids`, and one for each of `deleted`.
  Keys keys;
  Keys deleted_keys;
  // Where to go on from once this batch and those before it have been applied.
  std::string cursor;
  // This batch ends a pass: the batches so far have every write acknowledged before the pass began.
  bool caught_up = false;
};

// Reads a table's changes in batches. One thread may use it at a time. It keeps the table's
// connection alive. Besides the errors of rowbank/call.h, it can return these:
//   FailedPrecondition  the table keeps no changes: see TableSpec::keep_changes_seconds
//   InvalidArgument     the cursor is mangled, or is of another table or cluster
//   OutOfRange          the cursor is stale, as after a restore: begin again without one
class ChangeReader {
 public:
  // Without a cursor, the first pass has every stored row. It calls no server.
  static absl::StatusOr<ChangeReader> Open(const Table& table, std::string_view since = {});

  ChangeReader(ChangeReader&& other) noexcept;
  ChangeReader& operator=(ChangeReader&& other) noexcept;
  ~ChangeReader();

  // Only a batch that has caught up may be empty. The call after it begins another pass. After an
  // error nothing is lost, and it may be called again.
  absl::StatusOr<ChangeBatch> Next(const CallOptions& call = {});

 private:
  struct State;
  explicit ChangeReader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace rowbank
