#include "proto/protocol.h"

#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "core/text.h"

namespace rowbank::wire {
namespace {

constexpr char kClosedUrl[] = "rowbank/closed";
constexpr char kLostWritesUrl[] = "rowbank/lost-writes";
constexpr char kTooLargeUrl[] = "rowbank/too-large";

}  // namespace

absl::Status CheckTableCount(size_t tables) {
  if (tables <= kMaxTables) return absl::OkStatus();
  return TooLargeError(
      absl::StrFormat("%d tables are more than the limit of %d", tables, kMaxTables));
}

absl::Status CheckStep(int64_t step) {
  // Far enough from the end of int64 that the steps after it can never overflow.
  if (step >= 1 && step <= int64_t{1} << 62) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("step must be from 1 to 2^62, not %d", step));
}

absl::Status TooLargeError(std::string_view message) {
  absl::Status status = absl::ResourceExhaustedError(std::string(message));
  status.SetPayload(kTooLargeUrl, absl::Cord());
  return status;
}

bool IsTooLarge(const absl::Status& status) { return status.GetPayload(kTooLargeUrl).has_value(); }

absl::Status OverQuotaError(std::string_view ns, std::string_view consequence) {
  return TooLargeError(absl::StrFormat(
      "namespace %s has reached its quota of stored bytes, so %s. Drop a table, delete rows, or "
      "have the quota raised",
      Quoted(ns), std::string(consequence)));
}

absl::Status LostWritesError() {
  absl::Status status =
      absl::FailedPreconditionError("a shard has lost steps that were not on its disk yet");
  status.SetPayload(kLostWritesUrl, absl::Cord());
  return status;
}

bool IsLostWrites(const absl::Status& status) {
  return status.GetPayload(kLostWritesUrl).has_value();
}

absl::Status TooHeavyError(const char* what, size_t limit) {
  return TooLargeError(absl::StrFormat("the %s is too large: its rows come to more than %s", what,
                                       FormatBytes(limit)));
}

absl::Status StaleTableError(std::string_view name) {
  return absl::NotFoundError("table " + Quoted(name) +
                             " has been dropped or reset since it was opened, or replaced by a "
                             "prune or a restore, or given another optimizer");
}

absl::Status ReadOnlyError(std::string_view name) {
  return absl::FailedPreconditionError(
      "table " + Quoted(name) +
      " was opened in a snapshot, where it is read-only and can only be looked up, inspected, "
      "scanned, searched and exported: restore it under another name for more");
}

absl::Status FrozenError(std::string_view name) {
  return MarkedClosed(absl::FailedPreconditionError(
      "table " + Quoted(name) + " is frozen, and takes no write until it is unfrozen"));
}

absl::Status RenamedError(std::string_view name, std::string_view new_name) {
  return MarkedClosed(absl::NotFoundError(absl::StrFormat(
      "table %s has been renamed to %s since it was opened", Quoted(name), Quoted(new_name))));
}

absl::Status MarkedClosed(absl::Status status) {
  status.SetPayload(kClosedUrl, absl::Cord());
  return status;
}

bool IsMarkedClosed(const absl::Status& status) {
  return status.GetPayload(kClosedUrl).has_value();
}

}  // namespace rowbank::wire
