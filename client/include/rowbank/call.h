// The options, results and errors that the methods of Bank and Table have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "rowbank/keys.h"
#include "rowbank/spec.h"

// Errors are absl::Status values whose message names the server, the table and the cause:
//   InvalidArgument     a wrong shape, a value that is not finite, bad offsets, a bad spec, or
//                       string keys that collide
//   OutOfRange          an id outside a bounded table
//   NotFound            no such table, or a handle to a table that has been dropped or reset
//   AlreadyExists       a table of that name has another spec
//   DeadlineExceeded    a server did not answer, or could not be reached, within the timeout
//   Cancelled           CallOptions::interrupted returned true
//   ResourceExhausted   a full disk, or a stated limit
//   FailedPrecondition  another cluster answers at the address, or the process has forked
//   Aborted             a shard has forgotten this client, so it cannot tell a retry
//   DataLoss            a server found damaged data
//   Unauthenticated     a missing or unknown token, or the two ends disagree about TLS
//   PermissionDenied    the token's role is too low
namespace rowbank {

struct CallOptions {
  // Replaces the Bank's timeout for this call.
  std::optional<absl::Duration> timeout = {};
  // Polled about ten times a second while the call waits. If it returns true the call ends. It
  // must not itself write through the same connection.
  std::function<bool()> interrupted = {};
};

struct TableInfo {
  TableSpec spec;           // With its seed filled in.
  uint64_t id = 0;          // Random, and so unique across clusters.
  uint32_t generation = 0;  // Differs for each table that a cluster creates or resets.
  int64_t rows_stored = 0;  // Rows that have been written and not deleted.
  int64_t step = 0;         // The highest step of any push.
  bool temporary = false;   // It is dropped when the process that made it ends.
  // The clients that have written to it in the last minute and are still connected. Only
  // Table::Describe and Bank::ListTables fill it in.
  std::vector<std::string> writers = {};
};

struct RejectedRow {
  std::string table;
  int64_t id = 0;
  std::optional<std::string> key = {};  // Set in a table of string keys.
};

// A write that succeeded. A row whose result would not have been finite was left as it was.
struct WriteResult {
  int64_t rejected_count = 0;
  std::vector<RejectedRow> rejected;  // Some of those rows: at least one, if there are any.
};

// What became of a write that failed.
enum class WriteOutcome {
  kNotApplied,  // No row changed.
  kIncomplete,  // Some of it applied, and some did not.
  kUnknown,     // Some of it was sent, and no answer came.
};

// Returns the outcome that the error of a write reports. After kIncomplete or kUnknown, do not send
// the write again: see Bank::Flush.
WriteOutcome OutcomeOf(const absl::Status& status);

// Whether a write failed because one of its tables is frozen. That is a FailedPrecondition, and
// none of the write has applied.
bool IsFrozen(const absl::Status& status);

// Some stored rows of a table. The spans last until the callback that gets them returns.
struct RowBatch {
  std::span<const int64_t> ids;
  std::span<const float> values;  // ids.size() * dim
  const Keys* keys = nullptr;     // In a table of string keys, one for each id.
};

}  // namespace rowbank
